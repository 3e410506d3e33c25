"""Checks that a stage makes before any costly work."""
