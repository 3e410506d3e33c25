"""Runs the teachers over a data set so that each output is computed once.

A stage makes *queries* about each image. Outputs go into the project's teacher output cache as they arrive, and
shards are then written from the cache. torch is imported only if some output is missing.
"""
