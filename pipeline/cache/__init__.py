"""The teacher output cache: its keys, its SQLite file, and the stored stage outputs from which it is filled."""
