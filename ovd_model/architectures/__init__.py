"""One subpackage for each architecture. Each defines `ARCHITECTURE`; see docs/how-to/add-an-architecture.md."""
