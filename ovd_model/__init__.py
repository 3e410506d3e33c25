"""The model half: detector architectures, their losses, training and inference."""
