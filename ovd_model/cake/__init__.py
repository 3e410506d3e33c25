"""CAKE: cluster-level distillation, a bank of CLIP embeddings, and objectness that the bank guides.

`clusters`, `quality`, `bank` and `guide` need only torch and torchvision, so any detector can import them.
`layers` adds them to a `Detector`, and `ovd_model.losses.cake` trains them.
"""
