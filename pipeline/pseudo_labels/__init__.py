"""Thresholds, weights and duplicate suppression for stored proposals."""
