"""The labeling task that a project's settings describe."""

from ovd.pipeline.config.schema import Settings
from ovd.pipeline.labeling.proposal_task import ProposalTask
from ovd.pipeline.storage.resolution import resolve_tile_size
from ovd.pipeline.teachers.weight_settings import get_proposer_weights


def build_proposal_task(settings: Settings) -> ProposalTask:
    """Return the task that `settings.propose` and `settings.tile_size` describe. `auto` reads the manifest."""
    config = settings.propose
    return ProposalTask(
        config.proposer,
        get_proposer_weights(settings),
        config.candidates,
        config.prompt,
        config.keep_above,
        resolve_tile_size(settings),
    )
