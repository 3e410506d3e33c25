# OC-OVD's recipe scaled down to a few thousand photos on a CPU.
beta1: 0.15
beta2: 0.15
alpha: 0.1
paths.data: datasets/coco
ingest.train_corrections: false
model.fpn.channels: 96
model.anchor_sizes: [24, 56, 128, 224]
model.rpn_train: [400, 200]
model.rpn_test: [400, 150]
model.rois: 48
batches.box.images: 4
batches.box.short_side: 256
batches.box.long_side: 384
train_base.steps: 500
train_base.warmup_steps: 100
train_rkd.steps: 300
train_rkd.warmup_steps: 100
train_final.steps: 1000
train_final.warmup_steps: 100
train_final.min_score: 0.05
train_final.image_batch.short_side: 160
train_final.image_batch.long_side: 256
