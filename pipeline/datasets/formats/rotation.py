"""CVAT stores a rotated box as the unrotated one and an angle."""

from math import cos, radians, sin


def enclose_rotated_box(box: tuple[float, float, float, float], degrees: float) -> tuple[float, float, float, float]:
    """Return the axis-aligned box around `box` after it is rotated by `degrees` about its center.

    Both boxes are (x1, y1, x2, y2) in the same coordinate frame. The result is not clipped to the image.
    """
    x1, y1, x2, y2 = box
    cosine = abs(cos(radians(degrees)))
    sine = abs(sin(radians(degrees)))
    half_width = ((x2 - x1) * cosine + (y2 - y1) * sine) / 2
    half_height = ((x2 - x1) * sine + (y2 - y1) * cosine) / 2
    center_x = (x1 + x2) / 2
    center_y = (y1 + y2) / 2
    return center_x - half_width, center_y - half_height, center_x + half_width, center_y + half_height
