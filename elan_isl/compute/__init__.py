"""Devices, ONNX Runtime sessions and worker pools."""
