"""Modules and tensor functions that any architecture can use."""
