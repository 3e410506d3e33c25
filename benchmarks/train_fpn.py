"""`box_step` with R50-FPN."""

from functools import partial

from benchmarks.box_step import compare

run = partial(compare, "fpn")
