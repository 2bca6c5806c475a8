"""Runs ONNX models in onnxruntime."""
