"""The pretrained models that label images before training."""
