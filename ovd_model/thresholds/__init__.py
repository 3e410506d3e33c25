"""Chooses each class's score threshold from a trained model's detections in a sample of its training images."""
