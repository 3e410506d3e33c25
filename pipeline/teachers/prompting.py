"""Puts each label into a prompt before a proposer reads it."""

from collections.abc import Sequence
from typing import Any

from PIL import Image

from ovd.pipeline.teachers.proposer import Proposals, Proposer


class PromptedProposer:
    """A `Proposer` that passes on `prompt` with each label in place of `{name}`."""

    def __init__(self, proposer: Proposer, prompt: str) -> None:
        self.proposer = proposer
        self.prompt = prompt
        self.precision = proposer.precision

    def prepare(self, image: Image.Image) -> Any:
        """Return the wrapped proposer's input for the RGB `image`."""
        return self.proposer.prepare(image)

    def propose(self, inputs: Sequence[Any], labels: Sequence[Sequence[str]]) -> list[Proposals]:
        """Query each image of `inputs` with prompts for its `labels`, and return its proposals keyed by label."""
        batch_prompts = [{name: self.prompt.replace("{name}", name) for name in names} for names in labels]
        batch_proposals = self.proposer.propose(inputs, [list(prompts.values()) for prompts in batch_prompts])
        return [
            Proposals(objects, {name: named[prompt] for name, prompt in prompts.items()})
            for prompts, (objects, named) in zip(batch_prompts, batch_proposals, strict=True)
        ]
