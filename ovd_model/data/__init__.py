"""From labeled images to micro-batches."""
