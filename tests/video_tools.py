"""Test videos. Each frame shows its index in binary, as black and white stripes."""

import av
import numpy as np

BIT_COUNT = 16
AUDIO_RATE = 44_100


def write_indexed_video(
    path,
    codec,
    frame_count,
    rate=25,
    times_ms=None,
    options=None,
    container_options=None,
    configure_stream=None,
    first_index=0,
    audio_duration_s=0,
):
    rng = np.random.default_rng(0)
    with av.open(str(path), "w", options=container_options or {}) as container:
        stream = container.add_stream(codec, rate=rate, width=8 * BIT_COUNT, height=48, options=options or {})
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if configure_stream:
            configure_stream(stream)
        if audio_duration_s:
            audio_stream = container.add_stream("mp2", rate=AUDIO_RATE, layout="mono")
            audio_stream.codec_context.bit_rate = 32_000
            silence = av.AudioFrame.from_ndarray(np.zeros((1, audio_duration_s * AUDIO_RATE), np.int16), layout="mono")
            silence.sample_rate = AUDIO_RATE
            silence.pts = 0
            container.mux(audio_stream.encode(silence) + audio_stream.encode())
        for index in range(frame_count):
            pixels = rng.integers(0, 255, (48, 8 * BIT_COUNT, 3), np.uint8)
            bits = [255 * (first_index + index >> bit & 1) for bit in range(BIT_COUNT)]
            pixels[:32] = np.repeat(bits, 8)[:, None]
            frame = av.VideoFrame.from_ndarray(pixels)
            frame.pts = times_ms[index] if times_ms else index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def decode_frame_index(frame):
    return sum(1 << bit for bit, value in enumerate(frame.pixels[8, 4::8, 0]) if value > 127)


def zero_middle(path, fraction=1 / 3):
    content = path.read_bytes()
    kept_size = round(len(content) * (1 - fraction) / 2)
    path.write_bytes(content[:kept_size] + bytes(len(content) - 2 * kept_size) + content[-kept_size:])


def truncate_to_half(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
