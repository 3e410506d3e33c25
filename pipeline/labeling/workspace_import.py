"""Saves the teacher outputs in a project's workspace to its cache, before `dvc repro` deletes them."""

from ovd.pipeline.cache.shard_import import import_shards
from ovd.pipeline.cache.stored_outputs import open_workspace_directory
from ovd.pipeline.cache.teacher_outputs import open_teacher_output_cache
from ovd.pipeline.labeling.detection_task import DetectionTask
from ovd.pipeline.labeling.proposal_task import parse_proposal_shard
from ovd.pipeline.labeling.region_task import parse_region_shard
from ovd.pipeline.labeling.release_0_3_detections import import_release_0_3_detections
from ovd.pipeline.runtime import layout


def import_workspace_outputs(detection_task: DetectionTask | None) -> None:
    """Import the tables of `propose` and `embed_regions`, each under the key that it records.

    With `detection_task`, also convert the validation detections of ovd 0.3.0 while their manifest is still there.
    """
    if not any(directory.is_dir() for directory in (layout.PROPOSALS, layout.REGIONS, layout.MANIFEST)):
        return
    with open_teacher_output_cache() as cache:
        import_shards(cache, layout.PROPOSALS, open_workspace_directory(layout.PROPOSALS), parse_proposal_shard)
        import_shards(cache, layout.REGIONS, open_workspace_directory(layout.REGIONS), parse_region_shard)
        if detection_task:
            manifests = [open_workspace_directory(layout.MANIFEST)]
            import_release_0_3_detections(cache, detection_task, manifests, [open_workspace_directory(layout.TEACHER)])
