"""Boxes and embeddings made elsewhere, turned into our shards."""
