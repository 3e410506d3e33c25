"""The only calls to PyTorch's private CPU operators. Check these first when upgrading torch."""
