# `python -m ovd.project.code_dependencies` writes each stage's source paths from the import graph; a test checks them.
# Stages depend on digests of the manifest's tables, and read `paths` without declaring it: moving files reruns nothing.
stages:
  ingest:
    cmd: python -m ovd.stages ingest
    deps:
      - ${paths.data}
      - pipeline/config
      - pipeline/datasets
      - pipeline/images
      - pipeline/runtime
      - pipeline/storage
      - pipeline/vocabulary
      - stages/ingest.py
    params: [benchmark, ingest, model.masks]
    outs: [data/manifest]

  tag:
    cmd: python -m ovd.stages tag
    deps:
      - data/manifest/digests/captions
      - data/manifest/digests/classes
      - data/manifest/digests/synonyms
      - data/manifest/digests/tags
      - pipeline/config
      - pipeline/images
      - pipeline/kernels
      - pipeline/runtime
      - pipeline/storage
      - pipeline/tagging
      - pipeline/teachers
      - pipeline/vocabulary
      - stages/tag.py
    params: [benchmark, tag]
    outs: [data/tags]

  propose:
    cmd: python -m ovd.stages propose
    deps:
      - data/manifest/digests/train_images
      - data/manifest/digests/classes
      - data/manifest/digests/synonyms
      - data/manifest/digests/captions
      - data/manifest/digests/resolution
      - data/tags
      - proposers
      - pipeline/cache
      - pipeline/config
      - pipeline/images
      - pipeline/imports
      - pipeline/kernels
      - pipeline/labeling
      - pipeline/runtime
      - pipeline/storage
      - pipeline/teachers
      - stages/propose.py
    params: [benchmark, tile_size, propose]
    outs: [data/proposals]

  embed_regions:
    cmd: python -m ovd.stages embed_regions
    deps:
      - data/manifest/digests/train_images
      - data/proposals
      - pipeline/cache
      - pipeline/config
      - pipeline/images
      - pipeline/imports
      - pipeline/kernels
      - pipeline/labeling
      - pipeline/runtime
      - pipeline/storage
      - pipeline/teachers
      - stages/embed_regions.py
    params: [clip, embed_regions]
    outs: [data/regions]

  embed_text:
    cmd: python -m ovd.stages embed_text
    deps:
      - data/manifest/digests/classes
      - data/manifest/digests/synonyms
      - pipeline/config
      - pipeline/images
      - pipeline/kernels
      - pipeline/runtime
      - pipeline/storage
      - pipeline/teachers
      - stages/embed_text.py
    params: [clip, embed_text]
    outs: [data/text]

  train_base:
    cmd: python -m ovd.stages train_base
    deps:
      - data/manifest/digests/classes
      - data/manifest/digests/train_images
      - data/manifest/digests/train_boxes
      - data/manifest/digests/train_background
      - data/manifest/digests/train_unboxed
      - data/manifest/digests/train_masks
      - data/manifest/digests/resolution
      - data/text
      - ovd_model/architectures
      - ovd_model/core
      - ovd_model/data
      - ovd_model/inference
      - ovd_model/layers
      - ovd_model/losses/detection.py
      - ovd_model/plans/annotations.py
      - ovd_model/plans/execution.py
      - ovd_model/plans/initialization.py
      - ovd_model/plans/plan.py
      - ovd_model/plans/scaling.py
      - ovd_model/plans/supervised.py
      - ovd_model/serialization
      - ovd_model/thresholds
      - ovd_model/training
      - pipeline/cache
      - pipeline/config
      - pipeline/images
      - pipeline/kernels
      - pipeline/pseudo_labels
      - pipeline/runtime
      - pipeline/storage
      - pipeline/teachers
      - pipeline/vocabulary
      - stages/train_base.py
    params: [seed, detection_loss, federated_classes, optimiser, tile_size, threshold_images, model, finetune, batches, train_base]
    outs: [data/models/base]

  relabel:
    cmd: python -m ovd.stages relabel
    deps:
      - data/manifest/digests/train_images
      - data/manifest/digests/train_boxes
      - data/manifest/digests/train_background
      - data/manifest/digests/train_unboxed
      - data/models/base
      - ovd_model/architectures
      - ovd_model/cake/bank.py
      - ovd_model/cake/guide.py
      - ovd_model/cake/layers.py
      - ovd_model/core
      - ovd_model/inference
      - ovd_model/layers
      - ovd_model/serialization
      - pipeline/cache
      - pipeline/config
      - pipeline/images
      - pipeline/kernels
      - pipeline/pseudo_labels
      - pipeline/runtime
      - pipeline/storage
      - pipeline/teachers
      - pipeline/vocabulary
      - stages/relabel.py
    params: [benchmark, train_final.dense, train_final.labeler]
    outs: [data/relabeled]

  train_rkd:
    cmd: python -m ovd.stages train_rkd
    deps:
      - data/manifest/digests/train_images
      - data/manifest/digests/train_boxes
      - data/manifest/digests/train_background
      - data/manifest/digests/train_unboxed
      - data/manifest/digests/train_masks
      - data/models/base
      - data/regions
      - ovd_model/architectures
      - ovd_model/core
      - ovd_model/data
      - ovd_model/inference
      - ovd_model/layers
      - ovd_model/losses/detection.py
      - ovd_model/losses/rkd.py
      - ovd_model/plans/annotations.py
      - ovd_model/plans/execution.py
      - ovd_model/plans/plan.py
      - ovd_model/plans/rpn_regions.py
      - ovd_model/plans/scaling.py
      - ovd_model/plans/supervised.py
      - ovd_model/plans/teacher_regions.py
      - ovd_model/serialization
      - ovd_model/thresholds
      - ovd_model/training
      - pipeline/cache
      - pipeline/config
      - pipeline/images
      - pipeline/kernels
      - pipeline/labeling
      - pipeline/pseudo_labels
      - pipeline/runtime
      - pipeline/storage
      - pipeline/teachers
      - pipeline/vocabulary
      - stages/train_rkd.py
    params: [beta1, beta2, seed, detection_loss, federated_classes, optimiser, threshold_images, finetune, batches, train_rkd]
    outs: [data/models/rkd]

  train_final:
    cmd: python -m ovd.stages train_final
    deps:
      - data/manifest/digests/train_images
      - data/manifest/digests/train_boxes
      - data/manifest/digests/train_background
      - data/manifest/digests/train_unboxed
      - data/manifest/digests/train_masks
      - data/models/base
      - data/manifest/digests/captions
      - data/manifest/digests/synonyms
      - data/manifest/digests/tags
      - data/models/rkd
      - data/tags
      - data/proposals
      - data/regions
      - data/relabeled
      - losses
      - ovd_model/architectures
      - ovd_model/cake/bank.py
      - ovd_model/cake/clusters.py
      - ovd_model/cake/guide.py
      - ovd_model/cake/layers.py
      - ovd_model/cake/quality.py
      - ovd_model/core
      - ovd_model/data
      - ovd_model/inference
      - ovd_model/layers
      - ovd_model/losses/cake.py
      - ovd_model/losses/detection.py
      - ovd_model/losses/extra.py
      - ovd_model/losses/label_boxes.py
      - ovd_model/losses/pms.py
      - ovd_model/losses/rkd.py
      - ovd_model/losses/self_distillation.py
      - ovd_model/plans/annotations.py
      - ovd_model/plans/cake.py
      - ovd_model/plans/caption_vocabulary.py
      - ovd_model/plans/execution.py
      - ovd_model/plans/final.py
      - ovd_model/plans/plan.py
      - ovd_model/plans/pseudo_labels.py
      - ovd_model/plans/rpn_regions.py
      - ovd_model/plans/scaling.py
      - ovd_model/plans/self_distillation.py
      - ovd_model/plans/supervised.py
      - ovd_model/plans/teacher_regions.py
      - ovd_model/serialization
      - ovd_model/thresholds
      - ovd_model/training
      - pipeline/cache
      - pipeline/config
      - pipeline/images
      - pipeline/kernels
      - pipeline/labeling
      - pipeline/pseudo_labels
      - pipeline/runtime
      - pipeline/storage
      - pipeline/teachers
      - pipeline/vocabulary
      - stages/train_final.py
    params: [alpha, beta1, beta2, seed, detection_loss, federated_classes, optimiser, benchmark, threshold_images, finetune, batches, train_rkd.teacher_boxes, train_rkd.regions, train_final, cake]
    outs: [data/models/final]

  evaluate:
    cmd: python -m ovd.stages evaluate
    deps:
      - data/manifest/digests/classes
      - data/manifest/digests/val_images
      - data/manifest/digests/val_boxes
      - data/manifest/digests/val_unboxed
      - data/manifest/digests/val_masks
      - data/manifest/digests/val_verified
      - data/manifest/digests/frequencies
      - data/manifest/digests/resolution
      - data/models/base
      - data/models/rkd
      - data/models/final
      - proposers
      - data/proposals
      - data/regions
      - ovd_model/architectures
      - ovd_model/cake/bank.py
      - ovd_model/cake/guide.py
      - ovd_model/cake/layers.py
      - ovd_model/core
      - ovd_model/inference
      - ovd_model/layers
      - ovd_model/serialization
      - ovd_model/training
      - pipeline/cache
      - pipeline/config
      - pipeline/datasets
      - pipeline/evaluation
      - pipeline/images
      - pipeline/kernels
      - pipeline/labeling
      - pipeline/runtime
      - pipeline/storage
      - pipeline/teachers
      - pipeline/vocabulary
      - stages/evaluate.py
    params: [tile_size, evaluate]
    outs:
      - data/results/metrics.json
      - data/results/rpn_recall.json
      - data/results/plots
      - data/results/predictions
      - data/results/teacher

  report:
    cmd: python -m ovd.stages report
    deps:
      - data/manifest/summary.json
      - data/manifest/reading.json
      - data/manifest/digests/classes
      - data/manifest/digests/synonyms
      - data/manifest/digests/frequencies
      - data/manifest/digests/captions
      - data/manifest/digests/tags
      - data/manifest/digests/train_images
      - data/manifest/digests/train_boxes
      - data/manifest/digests/train_unboxed
      - data/manifest/digests/train_background
      - data/manifest/digests/held_out_boxes
      - data/manifest/digests/held_out_unboxed
      - data/manifest/digests/val_images
      - data/manifest/digests/val_boxes
      - data/manifest/digests/val_unboxed
      - data/manifest/digests/val_verified
      - data/models/base
      - data/models/rkd
      - data/models/final
      - data/tags
      - data/proposals
      - data/relabeled
      - data/results/metrics.json
      - data/results/rpn_recall.json
      - data/results/plots
      - data/results/predictions
      - pipeline/config
      - pipeline/datasets
      - pipeline/images
      - pipeline/pseudo_labels
      - pipeline/reporting
      - pipeline/runtime
      - pipeline/storage
      - pipeline/vocabulary
      - stages/report.py
    params:
      - params.yaml: null # all of it, so that a stray key is refused even when no other stage has to run
    outs: [data/results/report.html]

metrics:
  - data/results/metrics.json
  - data/results/rpn_recall.json

plots:
  - Total loss:
      x: step
      y:
        data/models/base/losses.json: total
        data/models/rkd/losses.json: total
        data/models/final/losses.json: total
  - Loss terms of final:
      x: step
      y:
        data/models/final/losses.json: [cls, box, l1, irm, scores, pms, cd, align]
  - Whether CAKE acts:
      x: step
      y:
        data/models/final/losses.json: [bank_fill, guide_alpha, mu_spread]
  - AP50 per class:
      template: bar_horizontal_sorted
      x: final
      y:
        data/results/plots/ap50_per_class.json: class
      x_label: AP50 of final
  - data/results/plots/similarity.png
