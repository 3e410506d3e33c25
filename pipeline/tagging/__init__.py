"""Image-level labels from captions."""
