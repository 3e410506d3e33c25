# OC-OVD on LVIS as its authors' code trains it (the 1x chain), with image-level labels from ImageNet-21K.
extends: coco-ocovd
beta1: 0.25
beta2: 0.13
seed: 9112072
federated_classes: 50
paths.data: datasets/lvis
model.kind: fpn
model.rpn_train: [2000, 1000]
model.rpn_test: [1000, 1000]
model.masks: true
model.logit_bias: -4.6
batches.jitter: [640, 800]
batches.repeat_threshold: 0.001
train_final.min_score: 0.0
evaluate.min_score: 0.0001
evaluate.detections: 300
evaluate.teacher: false
