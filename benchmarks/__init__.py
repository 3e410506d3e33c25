"""`make bench`: each feature's speed beside its baseline, timed in the same run."""
