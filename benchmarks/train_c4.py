"""`box_step` with R50-C4."""

from functools import partial

from benchmarks.box_step import compare_box_steps

run = partial(compare_box_steps, "c4")
