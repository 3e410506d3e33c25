"""Models that embed image regions, for distillation."""
