"""Runs networks on PyTorch or ONNX Runtime. Nothing here knows which task a network serves."""
