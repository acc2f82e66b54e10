"""Runs networks on PyTorch, ONNX Runtime or OpenVINO. Nothing here knows which task a network serves."""
