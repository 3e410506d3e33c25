"""Runs trained detectors: on any images, on the validation set, and on sampled regions."""
