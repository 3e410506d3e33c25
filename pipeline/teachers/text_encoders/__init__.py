"""Models that embed class names."""
