"""Runs a user's own model file: ONNX, TorchScript or a torch.export archive."""
