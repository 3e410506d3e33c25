"""The `ovd` command: it parses options, calls the API and prints."""
