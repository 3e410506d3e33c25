"""A mask is COCO's `segmentation` as JSON: a list of polygons, or run lengths."""

import json
from typing import Any

import numpy as np
from pycocotools import mask as coding

from ovd.pipeline.runtime.errors import InputError

type Rle = dict[str, Any]  # size and counts


def parse_mask(mask: str | bytes) -> list[np.ndarray] | Rle:
    """Parse `mask`, a COCO `segmentation` as JSON. Raise InputError if it is malformed.

    Returns:
        Flat [x0, y0, x1, …] arrays of the polygons with at least 3 vertices, or compressed run lengths.
    """
    try:
        encoded = json.loads(mask or "null") or []
        if isinstance(encoded, dict):
            height, width = encoded["size"]
            return coding.frPyObjects(encoded, height, width) if isinstance(encoded["counts"], list) else encoded
        polygons = [encoded] if encoded and not isinstance(encoded[0], list) else encoded
        return [np.array(vertices, np.float64).reshape(-1, 2).ravel() for vertices in polygons if len(vertices) >= 6]
    except (ValueError, TypeError, KeyError):
        raise InputError(f"A segmentation is neither polygons nor run lengths: {mask[:60]!r}") from None


def convert_to_rle(mask: str | bytes, height: int, width: int) -> Rle:
    """Return `mask` as compressed run lengths, for an image of `height` × `width` pixels."""
    encoded = parse_mask(mask)
    if isinstance(encoded, dict):
        if list(encoded["size"]) != [height, width]:
            raise InputError(f"A mask is {encoded['size'][1]}×{encoded['size'][0]}, but its image is {width}×{height}.")
        return encoded
    if not encoded:
        return encode_mask(np.zeros((height, width), bool))
    rle: Rle = coding.merge(coding.frPyObjects([vertices.tolist() for vertices in encoded], height, width))
    return rle


def encode_mask(pixels: np.ndarray) -> Rle:
    """Return the [H, W] boolean mask `pixels` as compressed run lengths."""
    return {"size": list(pixels.shape), "counts": coding.encode(np.asfortranarray(pixels, np.uint8))["counts"].decode()}


def decode_mask(rle: Rle) -> np.ndarray:
    """Return the compressed run lengths `rle` as an [H, W] boolean mask."""
    return np.asarray(coding.decode(rle), bool)


def compute_bounds(mask: bytes) -> tuple[float, ...]:
    """Return the (x, y, width, height) around the polygons or run lengths of `mask`, or () if there is no polygon."""
    encoded = parse_mask(mask)
    if isinstance(encoded, dict):
        return tuple(coding.toBbox(encoded).tolist())
    if not encoded:
        return ()
    vertices = np.concatenate(encoded).reshape(-1, 2)
    return (*vertices.min(axis=0).tolist(), *np.ptp(vertices, axis=0).tolist())


def scale_mask(mask: bytes, width: int, height: int) -> bytes:
    """Return the JSON polygons `mask` converted from fractions of a `width` × `height` image to pixels, as JSON."""
    return json.dumps(
        [(np.reshape(polygon, (-1, 2)) * (width, height)).ravel().tolist() for polygon in json.loads(mask)]
    ).encode()
