"""Installs what PyPI lacks."""
