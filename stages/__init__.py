"""Entry points: one module for each DVC stage, and the `ovd` command."""
