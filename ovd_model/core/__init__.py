"""The `Detector` interface, the types that cross it, and the architecture registry."""
