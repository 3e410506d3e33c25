"""Building blocks for an architecture's ONNX graph, in operations whose shapes may depend on the data."""
