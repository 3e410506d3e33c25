# OC-OVD on COCO as its authors' code trains it (the 1x chain).
beta1: 0.15
beta2: 0.15
alpha: 0.1
paths.data: datasets/coco
paths.backbone: weights/R-50.pkl
paths.proposer: weights/MDef_DETR_r101_epoch20.pth
ingest.train_corrections: false
ingest.unlisted: false
tag.mining: oc-ovd
propose.proposer: mavl
propose.names: captions
propose.keep_above: null
propose.weights: sha256:unset
model.kind: c4
model.depth: 50
model.weights: sha256:unset
model.fpn.first_level: 2
model.fpn.channels: 256
model.fpn.head_width: 1024
model.anchor_sizes: [32, 64, 128, 256, 512]
model.rpn_train: [12000, 2000]
model.rpn_test: [6000, 1000]
model.rois: 512
batches.micro_batches: 8
batches.box.images: 2
batches.box.short_side: 800
batches.box.long_side: 1333
train_base.steps: 90000
train_base.lr: 0.02
train_base.warmup_steps: 1000
train_base.max_grad_norm: null
train_rkd.steps: 90000
train_rkd.lr: 0.02
train_rkd.warmup_steps: 1000
train_rkd.max_grad_norm: null
train_final.steps: 90000
train_final.lr: 0.02
train_final.warmup_steps: 1000
train_final.max_grad_norm: null
train_final.image_batch.images: 8
train_final.min_score: 0.95
train_final.image_batch.short_side: 400
train_final.image_batch.long_side: 667
