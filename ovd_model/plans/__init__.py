"""From a project's settings and data to a `TrainingPlan`, and its execution. Only the training stages import this."""
