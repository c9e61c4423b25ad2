"""One file for each algorithm, and what they share. Only `torch` below it needs PyTorch."""
