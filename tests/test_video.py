"""Reading frames by timestamp. Each test frame shows its index in binary, as black and white stripes."""

import random
import weakref
from fractions import Fraction

import av
import numpy as np
import pytest
from video_tools import decode_frame_index, write_indexed_video

from elan_isl.errors import VideoError
from elan_isl.spans import Clip
from elan_isl.tracking.sampling import compute_timestep_times_ms
from elan_isl.video import open_video
from elan_isl.video.decoding import FrameDecoder


def record_decoded_frames(monkeypatch):
    """Return a list to which each frame that a `Video` decodes is appended."""

    def decode_and_record(decoder, packets):
        for frame in decode_frames(decoder, packets):
            decoded_frames.append(frame)
            yield frame

    decoded_frames = []
    decode_frames = FrameDecoder.decode_frames
    monkeypatch.setattr(FrameDecoder, "decode_frames", decode_and_record)
    return decoded_frames


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "libx264", {"g": "50", "sc_threshold": "0"}),
        ("long-gop.mov", "libx264", {"g": "300", "sc_threshold": "0"}),
        ("open-gop.mp4", "libx264", {"x264-params": "open-gop=1:keyint=30:scenecut=0:b-adapt=0"}),
        ("a.mkv", "libx264", {"g": "50"}),
        ("a.ts", "libx264", {"g": "50"}),
        ("mpeg1.mpg", "mpeg1video", {"bf": "2", "qmin": "3", "qmax": "3"}),
        ("mpeg2.mpg", "mpeg2video", {"bf": "2", "qmin": "3", "qmax": "3"}),
        ("a.avi", "mpeg4", {}),
        ("b-frames.avi", "mpeg4", {"bf": "2"}),
        ("h264.avi", "libx264", {"g": "50"}),
        ("mjpeg.avi", "mjpeg", {}),
        ("a.webm", "libvpx", {"deadline": "realtime"}),
    ],
)
def test_read_frame_returns_displayed_frame_in_any_order(tmp_path, name, codec, options):
    path = write_indexed_video(tmp_path / name, codec, 500, options=options)
    indices = [0, 1, 499, *random.Random(1).sample(range(500), 60), *range(0, 500, 7)]
    with open_video(path) as video:
        assert [decode_frame_index(video.read_frame(40 * index + 20)) for index in indices] == indices
        assert video.find_end_time_ms() == pytest.approx(20_100, abs=41)
        assert video.read_frame(20_500) is None
        assert video.read_frame(900_000) is None
        assert decode_frame_index(video.read_frame(420)) == 10


@pytest.mark.parametrize("x264_parameters", ["keyint=250", "keyint=30:open-gop=1", "b-pyramid=none", "interlaced=1"])
def test_read_frames_skips_unrequested_frames_without_changing_pixels(tmp_path, monkeypatch, x264_parameters):
    options = {"x264-params": f"scenecut=0:b-adapt=0:bframes=3:{x264_parameters}"}
    path = write_indexed_video(tmp_path / "a.mp4", "libx264", 400, options=options)
    rng = random.Random(0)
    with open_video(path) as video:
        expected_images = [video.read_frame(40 * index).pixels for index in range(400)]
    decoded_frames = record_decoded_frames(monkeypatch)
    with open_video(path) as video:
        video.read_frames([range(0, 16_000, 320)])
        assert len(decoded_frames) < 300
        for _ in range(40):
            start_ms = rng.uniform(0, 14_000)
            groups = [[start_ms + rng.uniform(0, 1900) for _ in range(rng.randint(1, 6))] for _ in range(2)]
            for times_ms, frames in zip(groups, video.read_frames(groups), strict=True):
                for time_ms, frame in zip(times_ms, frames, strict=True):
                    assert np.array_equal(frame.pixels, expected_images[int(time_ms // 40)])
            next_frame_ms = max(map(max, groups)) + 40
            assert np.array_equal(video.read_frame(next_frame_ms).pixels, expected_images[int(next_frame_ms // 40)])


@pytest.mark.parametrize("flags", ["faststart", "frag_keyframe+empty_moov", "frag_keyframe+dash+global_sidx"])
def test_read_frame_seeks_to_distant_frame(tmp_path, monkeypatch, flags):
    options = {"g": "25", "bf": "0"}
    path = write_indexed_video(
        tmp_path / "a.mp4", "libx264", 1000, options=options, container_options={"movflags": flags}
    )
    decoded_frames = record_decoded_frames(monkeypatch)
    with open_video(path) as video:
        assert decode_frame_index(video.read_frame(30_020)) == 750
        assert video.find_end_time_ms() == pytest.approx(40_100)
    assert len(decoded_frames) < 100


def test_read_frames_supports_variable_frame_rate_when_skipping_frames(tmp_path):
    times_ms = np.cumsum([0, *np.random.default_rng(0).choice([20, 33, 90, 2500], 200)]).tolist()
    path = write_indexed_video(
        tmp_path / "a.mp4", "libx264", 201, rate=1000, times_ms=times_ms, options={"x264-params": "b-adapt=0:keyint=40"}
    )
    with open_video(path) as video:
        [frames] = video.read_frames([[time_ms - 1 for time_ms in times_ms[1::7]]])
    assert list(map(decode_frame_index, frames)) == list(range(0, 200, 7))


def test_read_frame_does_not_drift_at_fractional_frame_rate(tmp_path):
    rate = Fraction(30000, 1001)
    path = write_indexed_video(tmp_path / "a.mp4", "libx264", 18_000, rate, options={"preset": "ultrafast"})
    with open_video(path) as video:
        assert decode_frame_index(video.read_frame(float(17_950.5 * 1000 / rate))) == 17_950


def test_read_frame_supports_variable_frame_rate(tmp_path):
    times_ms = np.cumsum([0, *np.random.default_rng(0).choice([20, 33, 90, 2500], 80)]).tolist()
    path = write_indexed_video(
        tmp_path / "a.webm", "libvpx", 81, rate=1000, times_ms=times_ms, options={"deadline": "realtime"}
    )
    with open_video(path) as video:
        assert [decode_frame_index(video.read_frame(time_ms - 1)) for time_ms in times_ms[1:]] == list(range(80))


def test_closed_video_is_freed_without_garbage_collection(tmp_path):
    with open_video(write_indexed_video(tmp_path / "a.mp4", "libx264", 30)) as video:
        video.read_frame(200)
    reference = weakref.ref(video)
    del video
    assert reference() is None


def test_read_frame_returns_square_pixels(tmp_path):
    def set_wide_pixels(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)

    with open_video(write_indexed_video(tmp_path / "a.mp4", "libx264", 3, configure_stream=set_wide_pixels)) as video:
        assert video.read_frame(0).pixels.shape == (48, 192, 3)


@pytest.mark.parametrize(("colorspace", "color_range"), [("ITU709", "MPEG"), ("ITU601", "MPEG"), ("ITU709", "JPEG")])
def test_read_frame_preserves_colors_when_downscaling(tmp_path, colorspace, color_range):
    image = av.VideoFrame.from_ndarray(np.full((1080, 1920, 3), (220, 60, 30), np.uint8))
    image = image.reformat(format="yuv420p", dst_colorspace=colorspace, dst_color_range=color_range)
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("libx264", rate=25, width=1920, height=1080)
        stream.codec_context.colorspace = image.colorspace
        stream.codec_context.color_range = image.color_range
        container.mux(stream.encode(image) + stream.encode())
    with open_video(tmp_path / "a.mp4") as video:
        pixels = video.read_frame(0).pixels
    assert pixels.shape == (720, 1280, 3)
    assert pixels[360, 640].tolist() == pytest.approx([220, 60, 30], abs=4)


@pytest.mark.parametrize(
    ("rate", "duration_ms", "frame_count"), [(25, 200, 5), (50, 200, 6), (50, 10, 1), (100, 900, 12)]
)
def test_timestep_times_select_at_most_thirty_frames_per_second(tmp_path, rate, duration_ms, frame_count):
    with open_video(write_indexed_video(tmp_path / "a.mp4", "libx264", 100, rate)) as video:
        [frames] = video.read_frames(
            [compute_timestep_times_ms(Clip("", 40, 40 + duration_ms, None), video.nominal_frame_rate)]
        )
    assert len(frames) == 12
    assert len(set(frames)) == frame_count
    assert all(40 <= frame.time_ms < 40 + duration_ms for frame in frames)


def test_read_frame_applies_display_rotation(tmp_path):
    path = write_indexed_video(
        tmp_path / "a.mov", "libx264", 3, configure_stream=lambda stream: stream.set_display_rotation(90)
    )
    with open_video(path) as video:
        pixels = video.read_frame(50).pixels
    # A counterclockwise rotation moves the first stripe of frame 1 from the top left to the bottom left.
    assert pixels.shape == (128, 48, 3)
    assert pixels[124, 8, 0] > 200
    assert pixels[4, 8, 0] < 200


@pytest.mark.parametrize(("degrees", "corner"), [(180, (40, 188)), (-90, (4, 40))])
def test_read_frame_applies_rotation_and_sample_aspect_ratio(tmp_path, degrees, corner):
    def configure_stream(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)
        stream.set_display_rotation(degrees)

    with open_video(write_indexed_video(tmp_path / "a.mp4", "libx264", 3, configure_stream=configure_stream)) as video:
        pixels = video.read_frame(50).pixels
    assert sorted(pixels.shape) == [3, 48, 192]
    assert pixels[corner].min() > 200


@pytest.mark.parametrize("codec", ["mpeg1video", "mpeg2video"])
def test_read_frame_subtracts_mpeg_start_time(tmp_path, codec):
    path = write_indexed_video(
        tmp_path / "a.mpg", codec, 100, times_ms=range(2500, 2600), options={"bf": "2", "qmax": "3"}
    )
    with av.open(str(path)) as container:
        assert container.start_time > 99 * av.time_base
    with open_video(path) as video:
        assert [decode_frame_index(video.read_frame(time_ms)) for time_ms in (3220, 0, 1020)] == [80, 0, 25]


@pytest.mark.parametrize(("name", "codec"), [("a.mpg", "mpeg2video"), ("a.mp4", "libx264")])
def test_read_frame_returns_one_field_of_interlaced_frame(tmp_path, name, codec):
    pixels = np.zeros((64, 128, 3), np.uint8)
    pixels[0::2, :32] = pixels[1::2, 96:] = 255  # The bar is on the left in one field and on the right in the other.
    with av.open(str(tmp_path / name), "w") as container:
        stream = container.add_stream(
            codec, rate=25, width=128, height=64, options={"flags": "+ildct+ilme", "qmax": "3"}
        )
        for _ in range(5):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode())
    with open_video(tmp_path / name) as video:
        actual = video.read_frame(50).pixels
    assert actual.shape == pixels.shape
    assert actual[:, :28].min() > 200
    assert actual[:, 36:].max() < 50


def test_open_video_rejects_frame_size_over_limit(tmp_path):
    with av.open(str(tmp_path / "a.mov"), "w") as container:
        stream = container.add_stream("png", rate=25, width=8000, height=8000, pix_fmt="monob")
        container.mux(stream.encode(av.VideoFrame(8000, 8000, "monob")))
        container.mux(stream.encode())
    with pytest.raises(VideoError, match="over the limit"), open_video(tmp_path / "a.mov"):
        pass


@pytest.mark.parametrize("content", [b"", b"not a video" * 500])
def test_open_video_error_names_invalid_file(tmp_path, content):
    (tmp_path / "a.mp4").write_bytes(content)
    with pytest.raises(VideoError, match=r"a\.mp4"), open_video(tmp_path / "a.mp4"):
        pass


def test_open_video_accepts_title_in_windows_encoding(tmp_path):
    path = write_indexed_video(
        tmp_path / "a.avi", "mpeg4", 10, configure_stream=lambda stream: stream.metadata.update(title="Se?n")
    )
    assert path.read_bytes().count(b"Se?n") == 1
    path.write_bytes(path.read_bytes().replace(b"Se?n", "Seán".encode("cp1252")))
    with open_video(path) as video:
        assert decode_frame_index(video.read_frame(220)) == 5
