"""The detection losses that architectures share. Each equation is a pure function of tensors."""
