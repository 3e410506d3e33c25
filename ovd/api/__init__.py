"""The functions that `import ovd` offers."""
