"""Errors, progress, environment variables, devices and the project's paths."""
