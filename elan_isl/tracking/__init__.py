"""Extraction of cached keypoint data from video clips."""
