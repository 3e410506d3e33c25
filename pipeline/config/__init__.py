"""`params.yaml`: its schema, its reader and the presets."""
