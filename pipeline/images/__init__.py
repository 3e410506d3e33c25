"""Image decoding, masks and drawing."""
