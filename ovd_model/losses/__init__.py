"""The terms of the training objective, one to a file: an equation as a pure function, and a `Loss` that applies it."""
