"""Video frames by timestamp, as a player shows them. All times are video times: milliseconds on its timeline."""

from elan_isl.video.reader import Frame, Video, open_video

__all__ = ["Frame", "Video", "open_video"]
