"""Class names, their spellings, and the benchmarks' class splits."""
