"""A quick check of a tier's video, which tracks one frame from each of a few spans."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from elan_isl.compute.onnx_runtime import Network
from elan_isl.errors import Skip
from elan_isl.keypoints.batched_tracking import run_trackers
from elan_isl.keypoints.tracker import Track
from elan_isl.keypoints.weights import KeypointNetwork
from elan_isl.regions import Framing
from elan_isl.tracking.framing import crop_frame, restore_points
from elan_isl.tracking.sampling import track_clip_frames
from elan_isl.tracking.span_clips import SpanClip
from elan_isl.video import Frame, Video

SAMPLED_FRAME_COUNT = 4


@dataclass(frozen=True)
class SampledFrame:
    """The middle frame of a span, with what the tracker detected in it."""

    span_clip: SpanClip
    frame: Frame
    """The whole displayed picture."""
    track: Track | Skip
    """In the pixels of the crop of `framing`."""
    framing: Framing | None

    def restore_points(self, points: Any) -> Any:
        """Convert the complex `points` of `track` to the pixels of `frame`."""
        if not self.framing:
            return points
        return restore_points(points, self.framing, self.framing.crop.width, self.framing.crop.height)

    @property
    def skip_reason(self) -> Skip | None:
        """Why a span that showed only this frame would be skipped."""
        if isinstance(self.track, Skip):
            return self.track
        return None if any(self.track.hands[0]) else Skip.NO_HANDS


def track_sampled_frames(
    spans: Sequence[SpanClip], video: Video, framing: Framing | None, networks: Mapping[KeypointNetwork, Network]
) -> list[SampledFrame]:
    """Run `networks` on the middle frame in `video` of a few evenly spaced `spans`, with `framing` applied.

    The first and the last span are included, since a wrong offset or frame rate is most visible there.
    """
    if not spans:
        return []
    indices = {round(number * (len(spans) - 1) / (SAMPLED_FRAME_COUNT - 1)) for number in range(SAMPLED_FRAME_COUNT)}
    sampled_frames = []
    for index in sorted(indices):
        clip = spans[index].clip._replace(framing=framing)
        if frame := video.read_frame((clip.start_ms + clip.end_ms) / 2):
            crop = replace(frame, pixels=crop_frame(framing, frame.pixels)) if framing else frame
            [track] = run_trackers([track_clip_frames(clip, [crop])], networks)
            sampled_frames.append(SampledFrame(spans[index], frame, track, framing))
    return sampled_frames
