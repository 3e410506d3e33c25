"""A detector as one ONNX graph, from an image of any size to its detections."""
