"""Detection metrics by the COCO, LVIS and Open Images protocols. Nothing here imports torch."""
