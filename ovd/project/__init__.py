"""Makes, changes and upgrades a project, and imports into and exports from it."""
