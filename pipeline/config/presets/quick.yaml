# For a hundred to a few thousand images: OWL-ViT, fine-tuned at a resolution that suits the boxes.
extends: quick-ocovd
detection_loss: aligned
tile_size: auto
optimiser: adamw
ingest.train_corrections: true
propose.names: all
propose.prompt: a photo of a {name}
embed_regions.boxes: 0
embed_text.encoder: owlvit
model.kind: owlvit
model.rpn_train: [576, 576]
model.rpn_test: [576, 576]
model.rois: 576
model.box_voting: true
finetune.encoder_lr: 0.25
finetune.distill: 0.5
batches.zoom: [0.6, 1.6]
batches.patches: auto
batches.box.images: 8
batches.box.short_side: 768
batches.box.long_side: 768
train_base.steps: 1 epochs
train_base.min_steps: 100
train_base.lr: auto
train_base.warmup_steps: 30
train_rkd.steps: 0
train_final.steps: 3 epochs
train_final.min_steps: 250
train_final.lr: auto
train_final.warmup_steps: 30
train_final.rkd: false
train_final.pis: false
train_final.transfer: false
train_final.dense: true
train_final.labeler: base
train_final.min_score: null
evaluate.min_score: 0.001
