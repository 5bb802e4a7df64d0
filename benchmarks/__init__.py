"""Speed and memory beside PyTorch."""
