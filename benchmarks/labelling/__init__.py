"""The classifier's speed, beside `transformers` on PyTorch and on ONNX Runtime."""
