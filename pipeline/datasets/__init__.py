"""From a data set on disk to the manifest."""
