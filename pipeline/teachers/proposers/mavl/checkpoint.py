"""Reads a MAVL checkpoint in the released layout, strictly and without running its code."""

from pathlib import Path

from ovd.pipeline.runtime.errors import InputError, format_bullets
from ovd.pipeline.storage.safe_pickle import load_checkpoint
from ovd.pipeline.teachers.proposers.mavl.network import MavlNetwork

OLD_BUFFER = "transformer.text_encoder.embeddings.position_ids"  # transformers 4.5 saved it


def read_checkpoint(path: Path) -> MavlNetwork:
    """Return a network on the CPU with the weights of the checkpoint at `path`.

    Raise `InputError` if a key is missing or unexpected, or its tensor has the wrong shape.
    """
    state = load_checkpoint(path)
    state.pop(OLD_BUFFER, None)

    network = MavlNetwork()
    shapes = {name: tensor.shape for name, tensor in network.state_dict().items()}
    problems = [f"missing: {name}" for name in shapes if name not in state]
    problems += [f"unexpected: {name}" for name in state if name not in shapes]
    problems += [f"wrong shape: {n}" for n in state if n in shapes and getattr(state[n], "shape", None) != shapes[n]]
    if problems:
        raise InputError(
            format_bullets(f"{path} is not a MAVL checkpoint. {len(problems)} keys differ:", problems[:10])
        )
    network.load_state_dict(state)
    return network
