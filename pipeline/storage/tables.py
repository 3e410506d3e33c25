"""The Arrow schema of every table. `docs/reference/storage.md` explains the columns.

`image` is a path relative to the data directory, `label` a class name, and `box` is (x1, y1, x2, y2) in pixels.
"""

import pyarrow as pa

FORMAT_VERSION = 1

CLASSES = pa.schema({"label": pa.string(), "role": pa.string(), "train_id": pa.int64(), "val_id": pa.int64()})
IMAGES = pa.schema(
    {
        "image": pa.string(),
        "sha256": pa.string(),
        "width": pa.int32(),
        "height": pa.int32(),
        "upright": pa.bool_(),
        "id": pa.string(),
    }
)
BOXES = pa.schema(
    {
        "image": pa.string(),
        "label": pa.string(),
        "box": pa.list_(pa.float64(), 4),
        "area": pa.float64(),
        "crowd": pa.bool_(),
        "difficult": pa.bool_(),
    }
)
SYNONYMS = pa.schema({"label": pa.string(), "synonym": pa.string()})
UNBOXED = pa.schema({"images": pa.list_(pa.string()), "labels": pa.list_(pa.string())})
BACKGROUND = pa.schema({"image": pa.string()})
MASKS = pa.schema({"image": pa.string(), "mask": pa.large_string()})
VERIFIED = pa.schema({"image": pa.string(), "judged": pa.list_(pa.string()), "partial": pa.list_(pa.string())})
FREQUENCIES = pa.schema({"label": pa.string(), "frequency": pa.string()})
CAPTIONS = pa.schema({"image": pa.string(), "caption": pa.string()})
TAGS = pa.schema({"image": pa.string(), "label": pa.string()})
PROPOSALS = pa.schema(
    {
        "image": pa.string(),
        "content": pa.string(),
        "label": pa.string(),
        "rank": pa.int32(),
        "box": pa.list_(pa.float32(), 4),
        "score": pa.float32(),
        "precision": pa.string(),
    }
)
REGIONS = pa.schema(
    {
        "image": pa.string(),
        "content": pa.string(),
        "rank": pa.int32(),
        "box": pa.list_(pa.float32(), 4),
        "embedding": pa.list_(pa.float32()),
        "precision": pa.string(),
    }
)
TEACHER_DETECTIONS = pa.schema(
    {"image": pa.string(), "content": pa.string(), "detections": pa.list_(pa.float32()), "precision": pa.string()}
)
RESOLUTION = pa.schema({"patches": pa.int32(), "tile_size": pa.int32()})
TEXT = pa.schema({"label": pa.string(), "embedding": pa.list_(pa.float32())})
