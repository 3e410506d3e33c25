"""Finds the files of a data directory, and which images a label file belongs to."""
