"""The warning about the stretches of a video that a whole-video command skipped."""

from collections.abc import Sequence

from elan_isl.spans import format_time

MAX_LISTED_INTERVALS = 3


def format_video_damage(intervals: Sequence[tuple[int, int]]) -> str:
    """Return a warning that a video is damaged in `intervals`, with the remedy on an indented line."""
    ranges = [f"{format_time(start_ms)}-{format_time(end_ms)}" for start_ms, end_ms in intervals]
    if len(ranges) > MAX_LISTED_INTERVALS:
        ranges[MAX_LISTED_INTERVALS:] = ["..."]
    duration_s = sum(end_ms - start_ms for start_ms, end_ms in intervals) / 1000
    return (
        f"Skipped {duration_s:.1f} s where the video is damaged or cut short ({', '.join(ranges)}).\n"
        "  Copy it again from the original."
    )


def format_unreadable_video(duration_ms: int) -> str:
    """Return the warning that a search could not read `duration_ms` of video."""
    return f"Skipped {duration_ms / 1000:.1f} s of video that is damaged, or shows more than one person."
