"""What the ops share for ONNX, TorchScript, torch.fx and torch.func."""
