"""Body and hand keypoints from video frames, with MediaPipe's networks on ONNX Runtime."""
