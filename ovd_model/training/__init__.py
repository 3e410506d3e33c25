"""The training loop, and the view of a micro-batch that it gives to each loss."""
