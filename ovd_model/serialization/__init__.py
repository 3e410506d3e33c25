"""Models on disk, in every released format version, and the detectors that they describe."""
