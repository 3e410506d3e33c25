"""The version of each component that shapes a stored output. ovd's source text is in no cache key.

Increase a version when its component's results change, and only then: users compute those outputs again.
Golden-output tests (`tests/golden_outputs.py`) fail when a teacher's results change and the version does not.
"""

OUTPUT_VERSIONS = {
    "decoding": 1,  # pipeline/images/decoding.py
    "selection": 1,  # prompts, scaling and NMS around any proposer
    "tiling": 1,  # the tiles of an image and the pooling of their boxes; only in keys with a tile size
    "owlvit": 1,
    "mavl": 1,
    "clip_regions": 1,
    "zero_shot": 1,  # a proposer's detections on validation images
    "text": 1,  # embeddings of class names
    "features": 1,  # of a detector's frozen backbone
    "stage_tables": 1,  # which queries the teacher stages make, and the tables that they write; in no cache key
}
BUILT_IN_PROPOSERS = ("owlvit", "mavl")  # any other proposer is keyed by a hash of its source


def get_output_version(*components: str) -> int:
    """Return the version of an output that `components` shape: their sum, which grows when any of them does."""
    return sum(OUTPUT_VERSIONS[component] for component in components)
