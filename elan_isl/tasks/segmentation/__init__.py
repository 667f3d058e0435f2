"""Sign segmentation: proposing spans in video that has none."""
