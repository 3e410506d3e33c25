"""Optional, faster replacements for reference modules. Each has a parity test against the module that it replaces."""
