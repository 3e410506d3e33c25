"""MAVL with random weights and made-up tokens, which costs the same and needs no file."""

from ovd.pipeline.teachers.proposers.mavl.network import MavlNetwork
from ovd.pipeline.teachers.proposers.mavl.proposer import Mavl

MODEL = "MAVL with random weights"


def load(file, hardware):
    return Mavl(MavlNetwork(), lambda text: [0, *(100 + len(word) for word in text.split()), 2], hardware)
