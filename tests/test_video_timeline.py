"""Which frame belongs to a time, after seeks and in damaged, truncated, joined or edited files."""

import random
from bisect import bisect_right
from pathlib import Path

import av
import numpy as np
import pytest
from video_tools import decode_frame_index, truncate_to_half, write_indexed_video, zero_middle

from elan_isl.video import open_video

FRAME_COUNT = 240
PACKED_XVID_PATH = Path(__file__).parent / "videos" / "packed-xvid.avi"
"""60 frames of `write_indexed_video`, encoded by `ffmpeg -c:v libxvid -bf 2 -g 15 -q:v 24`. PyAV has no libxvid."""
H264 = {"preset": "veryfast", "x264-params": "keyint=20:scenecut=0:b-adapt=0:open-gop=1"}
B_FRAMES = {"bf": "2", "g": "15", "sc_threshold": "1000000000", "qmin": "8", "qmax": "8"}
ENCODINGS = {
    "mpeg1.mpg": ("mpeg1video", B_FRAMES),
    "low-bitrate.mpg": ("mpeg1video", B_FRAMES | {"qmin": "22", "qmax": "22"}),  # Several frames share each timestamp.
    "mpeg2.ts": ("mpeg2video", B_FRAMES),
    "h264.mts": ("libx264", H264),
    "mpeg4.avi": ("mpeg4", B_FRAMES),
    "h264.avi": ("libx264", H264),
    "wmv2.wmv": ("wmv2", {"qmin": "8", "qmax": "8"}),
    "h264.mp4": ("libx264", H264),
    "h264.mkv": ("libx264", H264),
}
CONTAINER_OPTIONS = {"h264.mp4": {"movflags": "faststart"}, "h264.mkv": {"cluster_time_limit": "500"}}


def write_video(directory, name, frame_count=FRAME_COUNT, **arguments):
    codec, options = ENCODINGS[name]
    container_options = CONTAINER_OPTIONS.get(name)
    return write_indexed_video(
        directory / name, codec, frame_count, options=options, container_options=container_options, **arguments
    )


def read_states(path, indices):
    """Return, for each of `indices`, the index that the frame at its time shows, or why there is none."""
    states = {}
    with open_video(path) as video:
        for index in indices:
            time_ms = 40 * index + 30
            frame = video.read_frame(time_ms)
            states[index] = (
                decode_frame_index(frame) if frame else "damaged" if video.is_damaged(time_ms) else "outside"
            )
    return states


def shuffle_indices(count=FRAME_COUNT):
    return random.Random(0).sample(range(count), count)


def copy_packets(source, destination, skipped_count=0, delay_s=0):
    with av.open(str(source)) as input_container, av.open(str(destination), "w") as output_container:
        stream = output_container.add_stream_from_template(input_container.streams.video[0])
        for packet in list(input_container.demux())[skipped_count:-1]:
            shift = round(delay_s / packet.time_base)
            packet.dts += shift
            packet.pts = packet.dts if packet.pts is None else packet.pts + shift
            packet.stream = stream
            output_container.mux(packet)
    return destination


@pytest.mark.parametrize("name", ENCODINGS)
def test_random_seeks_equal_sequential_decoding(tmp_path, name):
    path = write_video(tmp_path, name, audio_duration_s=10)
    with av.open(str(path)) as container:
        expected_images = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    with open_video(path) as video:
        for index in shuffle_indices():
            assert np.array_equal(video.read_frame(40 * index + 30).pixels, expected_images[index]), index


@pytest.mark.parametrize("name", ENCODINGS)
def test_zeroed_stretch_is_damaged_and_other_frames_keep_their_times(tmp_path, name):
    path = write_video(tmp_path, name)
    zero_middle(path)
    states = read_states(path, range(FRAME_COUNT))
    assert all(state in (index, "damaged") for index, state in states.items()), states
    assert {states[index] for index in range(90, 150)} == {"damaged"}
    assert all(states[index] == index for index in [*range(60), *range(200, FRAME_COUNT)]), states
    assert read_states(path, shuffle_indices()) == states


@pytest.mark.parametrize("name", ["mpeg4.avi", "wmv2.wmv", "h264.mp4", "h264.mkv"])
def test_truncated_video_is_damaged_until_its_declared_end(tmp_path, name):
    path = write_video(tmp_path, name)
    truncate_to_half(path)
    states = read_states(path, shuffle_indices(260))
    assert all(states[index] in (index, "damaged") for index in range(FRAME_COUNT)), states
    assert all(states[index] == index for index in range(100))
    assert {states[index] for index in range(140, FRAME_COUNT)} == {"damaged"}
    assert states[259] == "outside"
    with open_video(path) as video:
        assert video.find_end_time_ms() == pytest.approx(40 * FRAME_COUNT + 100, abs=100)


def test_avi_without_index_is_damaged_after_zeroed_stretch(tmp_path):
    path = write_video(tmp_path, "mpeg4.avi")
    path.write_bytes(path.read_bytes().rpartition(b"idx1")[0])
    zero_middle(path)
    assert read_states(path, [30, 100, 200]) == {30: 30, 100: "damaged", 200: "damaged"}


@pytest.mark.parametrize("second_start", [0, 60, 5000])
@pytest.mark.parametrize("name", ["mpeg1.mpg", "h264.mts"])
def test_concatenated_parts_follow_each_other(tmp_path, name, second_start):
    first_part = write_video(tmp_path, name, 100).read_bytes()
    path = write_video(tmp_path, name, 50, first_index=100, times_ms=range(second_start, second_start + 50))
    path.write_bytes(first_part + path.read_bytes())
    assert read_states(path, shuffle_indices(150)) == {index: index for index in range(150)}


@pytest.mark.parametrize("name", ["wmv2.wmv", "h264.mkv", "h264.mts"])
def test_pause_at_variable_frame_rate_is_not_damage(tmp_path, name):
    path = write_video(tmp_path, name, 60, times_ms=[*range(30), *range(80, 110)])
    assert read_states(path, [90, 60, 20]) == {90: 40, 60: 29, 20: 20}


@pytest.mark.parametrize("name", ["mpeg4.avi", "h264.avi"])
def test_avi_with_b_frames_keeps_its_times_at_variable_frame_rate(tmp_path, name):
    times = [*range(30), *range(50, 70), *range(70, 110, 2), *range(110, 120)]
    path = write_video(tmp_path, name, len(times), times_ms=times)
    assert read_states(path, shuffle_indices(120)) == {index: bisect_right(times, index) - 1 for index in range(120)}


@pytest.mark.parametrize("has_delay_packet", [False, True])
def test_seeks_in_packed_xvid_equal_sequential_decoding(tmp_path, has_delay_packet):
    path = tmp_path / "xvid.avi"
    # FFmpeg's libxvid wrote an empty chunk where Xvid for Windows writes one byte, so it is inserted here.
    with av.open(str(PACKED_XVID_PATH)) as source, av.open(str(path), "w") as container:
        stream = container.add_stream_from_template(source.streams.video[0])
        next_dts = 0
        for packet in list(source.demux())[:-1]:
            delay_packets = [av.Packet(b"\x7f")] if has_delay_packet and packet.dts > next_dts else []
            next_dts = packet.dts + 1
            for distance, item in reversed(list(enumerate([packet, *delay_packets]))):
                item.pts = item.dts = next_dts - 1 - distance
                item.time_base = packet.time_base
                item.stream = stream
                container.mux(item)
    states = read_states(path, range(60))
    assert all(index - 2 <= state <= index for index, state in states.items()), states
    assert read_states(path, shuffle_indices(60)) == states


@pytest.mark.parametrize("name", ["wmv2.wmv", "h264.mts", "h264.mkv"])
def test_small_hole_shifts_no_frame_by_more_than_one(tmp_path, name):
    content = write_video(tmp_path, name, 60).read_bytes()
    rng = random.Random(0)
    for number in range(8):
        size = rng.choice([512, 1024, 3072])
        start = rng.randrange(len(content) // 4, len(content) * 3 // 4, 512)
        path = tmp_path / f"{number}-{name}"
        path.write_bytes(content[:start] + bytes(size) + content[start + size :])
        states = read_states(path, range(60))
        assert all(state in (index, index - 1, "damaged") for index, state in states.items()), (start, size, states)


def test_leading_empty_edit_delays_first_frame(tmp_path):
    path = copy_packets(write_video(tmp_path, "h264.mp4", 50), tmp_path / "delayed.mp4", delay_s=1)
    assert read_states(path, [70, 10, 25, 30]) == {70: 45, 10: "outside", 25: 0, 30: 5}


def test_fragmented_mp4_without_edit_list_starts_at_first_frame(tmp_path):
    path = write_indexed_video(
        tmp_path / "a.mp4", "libx264", 30, options=H264, container_options={"movflags": "frag_keyframe+empty_moov"}
    )
    assert read_states(path, [25, 0]) == {25: 25, 0: 0}


def test_avi_cut_before_keyframe_is_read_from_first_keyframe(tmp_path):
    source = write_video(tmp_path, "mpeg4.avi", 60)
    path = copy_packets(source, tmp_path / "cut.avi", skipped_count=5, delay_s=-0.2)
    assert read_states(path, [50, 0, 10, 30]) == {50: 55, 0: "outside", 10: 15, 30: 35}


@pytest.mark.parametrize("frame_count", range(29, 34))
def test_avi_with_b_frames_is_read_to_its_end(tmp_path, frame_count):
    with open_video(write_video(tmp_path, "mpeg4.avi", frame_count)) as video:
        assert video.find_end_time_ms() == 40 * frame_count + 100
        assert decode_frame_index(video.read_frame(40 * frame_count - 20)) == frame_count - 1


@pytest.mark.parametrize("name", ["wmv2.wmv", "h264.mkv", "mpeg4.avi", "h264.mp4"])
def test_video_that_audio_outlasts_is_not_truncated(tmp_path, name):
    path = write_video(tmp_path, name, 50, audio_duration_s=6)
    assert read_states(path, [100, 49]) == {100: "outside", 49: 49}
