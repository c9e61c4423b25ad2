"""What needs PyTorch: encoders for images and of users, memory, and GPUs."""
