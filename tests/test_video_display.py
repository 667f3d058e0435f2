"""The picture that a player displays: its track, orientation, crop and colour."""

import struct

import av
import numpy as np
import pytest
from av.bitstream import BitStreamFilterContext
from av.stream import Disposition
from av.video.reformatter import ColorPrimaries, ColorTrc
from video_tools import decode_frame_index, write_indexed_video

from elan_isl.video import open_video


def read_pixels(path, time_ms=50):
    with open_video(path) as video:
        return video.read_frame(time_ms).pixels


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("quarter_turns", range(4))
def test_display_matrix_rotates_and_mirrors(tmp_path, quarter_turns, is_mirrored):
    def set_matrix(stream):
        stream.set_display_rotation(90 * quarter_turns, hflip=is_mirrored)

    rotated = np.rot90(read_pixels(write_indexed_video(tmp_path / "plain.mp4", "libx264", 3)), quarter_turns)
    actual = read_pixels(write_indexed_video(tmp_path / "a.mp4", "libx264", 3, configure_stream=set_matrix))
    assert np.array_equal(actual, rotated[:, ::-1] if is_mirrored else rotated)


def test_sei_rotation_persists_after_its_frame(tmp_path):
    source = write_indexed_video(tmp_path / "plain.mp4", "libx264", 30, options={"g": "10"})
    with av.open(str(source)) as input_container, av.open(str(tmp_path / "a.mp4"), "w") as output_container:
        input_stream = input_container.streams.video[0]
        stream = output_container.add_stream_from_template(input_stream)
        sei_filter = BitStreamFilterContext("h264_metadata=display_orientation=insert:rotate=90", input_stream, stream)
        for packet in input_container.demux():
            for filtered_packet in sei_filter.filter(packet) if packet.size else []:
                filtered_packet.stream = stream
                output_container.mux(filtered_packet)
    assert np.array_equal(read_pixels(tmp_path / "a.mp4", 1020), np.rot90(read_pixels(source, 1020)))


def test_container_crop_is_applied(tmp_path):
    path = write_indexed_video(tmp_path / "a.mov", "libx264", 3)
    expected = read_pixels(path)[4:44, 48:112]
    # The clean aperture is 64 by 40 pixels, and its centre is 16 pixels right of the frame's.
    box = struct.pack(">I4s8i", 40, b"clap", 64, 1, 40, 1, 16, 1, 0, 1)
    content = bytearray(path.read_bytes())
    box_position = content.rindex(b"avcC") - 4
    for parent in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        position = content.rindex(parent, 0, box_position) - 4
        struct.pack_into(">I", content, position, struct.unpack_from(">I", content, position)[0] + len(box))
    path.write_bytes(content[:box_position] + box + content[box_position:])
    assert np.array_equal(read_pixels(path), expected)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_disabled_first_track_is_ignored(tmp_path, name):
    sources = [write_indexed_video(tmp_path / f"{index}.mp4", "libx264", 1, first_index=index) for index in (7, 9)]
    with av.open(str(tmp_path / name), "w") as container, av.open(sources[0]) as first, av.open(sources[1]) as second:
        streams = [container.add_stream_from_template(source.streams.video[0]) for source in (first, second)]
        streams[0].disposition = Disposition(0)
        streams[1].disposition = Disposition.default
        for source, stream in zip((first, second), streams, strict=True):
            packet = next(source.demux())
            packet.stream = stream
            container.mux(packet)
    with open_video(tmp_path / name) as video:
        assert decode_frame_index(video.read_frame(0)) == 9


def encode_hlg(linear_rgb):
    """Apply the inverse OOTF and the OETF of ITU-R BT.2100 to display light, where 1 is 1000 cd/m²."""
    scene = linear_rgb * (linear_rgb @ [0.2627, 0.6780, 0.0593]) ** (1 / 1.2 - 1)
    logarithmic = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), logarithmic)


def encode_pq(linear_rgb):
    """Apply the inverse EOTF of SMPTE ST 2084 to display light, where 1 is 1000 cd/m²."""
    power = (linear_rgb / 10) ** 0.1593017578125
    return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375


@pytest.mark.parametrize("expected", [(200, 140, 110), (40, 90, 180), (128, 128, 128)])
@pytest.mark.parametrize(("transfer", "encode"), [(ColorTrc.ARIB_STD_B67, encode_hlg), (ColorTrc.SMPTE2084, encode_pq)])
def test_hdr_is_converted_to_sdr_colors(tmp_path, transfer, encode, expected):
    bt709_to_bt2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
    signal = encode(0.203 * bt709_to_bt2020 @ (np.array(expected) / 255) ** 2.4)  # SDR white is at 203 cd/m².
    image = av.VideoFrame.from_ndarray(np.full((64, 64, 3), 65535 * signal).astype(np.uint16), "rgb48le")
    image = image.reformat(format="yuv420p10le", dst_colorspace="BT2020", dst_color_range="MPEG")
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("libx264", rate=25, width=64, height=64, pix_fmt="yuv420p10le")
        stream.codec_context.colorspace = image.colorspace
        stream.codec_context.color_trc = transfer
        stream.codec_context.color_primaries = ColorPrimaries.BT2020
        container.mux(stream.encode(image) + stream.encode())
    assert read_pixels(tmp_path / "a.mp4", 0)[32, 32].tolist() == pytest.approx(expected, abs=8)
