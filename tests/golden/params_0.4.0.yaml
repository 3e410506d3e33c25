# Every setting of the pipeline. `ovd use PRESET` rewrites this file; docs/reference/settings.md defines each.
beta1: 5.0                        # weight of L_1, which pulls regions towards CLIP's embeddings; the paper's is 0.15
beta2: 1.5                        # weight of L_irm, which matches CLIP's similarities between regions; the paper's is 0.15
alpha: 1.0                        # weight of L_pms, the loss on pseudo-boxes; the paper's is 0.1
seed: 0                           # of initial weights, batches and RoI sampling
detection_loss: sampled           # on sampled RoIs as in the papers, or matched: one proposal for each box, among all
federated_classes: 0              # classes that a micro-batch learns about, for labels as incomplete as LVIS's; 0 for all
optimiser: sgd                    # sgd, whose lr falls tenfold after 2/3 and 8/9 of the steps, or adamw with a cosine
benchmark: ws-ovd                 # training may use: ws-ovd captions and novel names, c-ovd captions, g-ovd names, v-ovd neither

paths:
  data: pipeline/datasets/demo.py # the directory of your images and labels, or the demo's generator
  backbone: null                  # a local ResNet file, in place of a download
  clip: null                      # a local CLIP file, in place of a download
  proposer: null                  # MAVL's checkpoint, or a directory in imports/
  start: null                     # the directory of an earlier model, in place of a pretrained backbone

ingest:
  # Found without boxes: their training boxes are held out.
  novel: [cat, elephant, bus, airplane, umbrella, cake]
  # Held out too, and left out of the scores.
  unscored: []
  synonyms: {}                    # other names of a class, such as sofa: [couch, settee]
  train_corrections: true         # train on novel classes' boxes in corrected exports; false holds every novel box out
  unannotated: []                 # novel classes that had no box when named: boxes added later count as corrections
  only: null                      # the one label file to read, within paths.data; null for all
  include: []                     # paths or patterns within paths.data to read although ovd would ignore them
  exclude: []                     # paths or patterns to ignore
  background: []                  # sources whose listed images without a box show none of their classes
  unfinished: []                  # sources whose listed images without a box are not labeled yet
  unlisted: true                  # use images that no label file lists, as unlabelled ones
  split_by: content               # without a validation split: content, or folder to keep similar frames together
  val_share: 0.2                  # of the labelled images, in that case
  split_seed: null                # of the hash that makes that split; null takes the first that comes near val_share
  random_synsets: 0               # ImageNet directories to use besides those of the classes
  demo_scenes: [400, 250]         # training and validation scenes that the demo draws

tag:
  mining: natural                 # of captions: natural, or oc-ovd, which misses plurals and words at punctuation

clip:
  model: ViT-B-32-quickgelu       # an open_clip architecture
  weights: openai                 # an open_clip tag, or the hash of paths.clip

propose:
  proposer: owlvit                # the teacher that draws boxes: owlvit, mavl or imported
  weights: null                   # the hash of paths.proposer
  names: auto                     # what it looks for: an image's captions and tags, all classes, or auto: all where it has none
  prompt: "{name}"                # what it reads for each of them
  candidates: 10                  # boxes stored for an image, and for each of its labels
  keep_above: 0.2                 # also store every further box of a label that scores above this; null for none

embed_regions:
  boxes: 5                        # class-agnostic boxes an image that CLIP embeds; only RKD and CAKE need any

embed_text:
  encoder: clip                   # clip, or owlvit
  prompt: a photo of a {name}     # what it reads for each class
  ensemble: false                 # the mean of CLIP's 80 templates, in place of the prompt

model:
  kind: fpn                       # c4 or fpn on a ResNet, or owlvit, which ignores all from depth to anchor_sizes
  depth: 18                       # of the ResNet: 18, 34, 50 or 101
  weights: resnet18.a1_in1k       # a timm name, or the hash of paths.backbone
  fpn:
    first_level: 3                # the finest level of the pyramid, which ends at p6
    channels: 64                  # of each level
    head_width: 512               # of the box head's two layers
  anchor_sizes: [48, 80, 128, 256] # pixels; for fpn, one for each level
  rpn_train: [200, 100]           # proposals before and after NMS, in training
  rpn_test: [200, 50]             # the same at test time
  rois: 32                        # sampled from each image in training
  box_voting: false               # average each detection's box with those that it suppresses
  masks: false                    # also learn masks, from polygons; the head is fpn.channels wide
  logit_bias: null                # the initial value of a learnable bias on all classes' logits; null for none

batches:
  micro_batches: 1                # averaged in each step
  flip: true                      # mirror half of the images
  jitter: null                    # the least and greatest shorter side of images with boxes in training, in steps of 32
  repeat_threshold: 0.0           # repeat images of classes that are in a smaller share of them than this
  box:                            # a micro-batch of images with boxes; its size is also the test size
    images: 4
    short_side: 224
    long_side: 224

train_base:
  steps: 300                      # in any stage, "3 epochs" scales with the data, and 0 passes the parent on
  lr: 0.05
  warmup_steps: 30
  max_grad_norm: 1.0              # clipping lets a short warm-up survive; null for none
  start: null                     # the hash of the weights in paths.start

train_rkd:
  steps: 300
  lr: 0.05
  warmup_steps: 30
  max_grad_norm: 1.0
  teacher_boxes: 5                # distilled from each image, here and in train_final
  regions: teacher                # where those come from: teacher, or the rpn of base

train_final:
  steps: 400
  lr: 0.05
  warmup_steps: 30
  max_grad_norm: 1.0
  parent: rkd                     # base or rkd
  rkd: true                       # keep distilling
  pis: true                       # learn from the pseudo-boxes of image-level labels
  transfer: true                  # weight transfer, which acts only with pis
  dense: false                    # learn from the teacher's stored boxes of novel classes, as from true ones
  min_score: 0.01                 # a pseudo-box must score above this; null for the proposer's default
  full_score: null                # a dense one that scores less counts in proportion; null for the proposer's default
  thresholds: {}                  # for single classes, in place of those two, such as cat: 0.3
  label_box: teacher              # the box for a label: teacher, teacher_largest, rpn_largest or rpn_max_score
  jitter: null                    # in place of batches.jitter; the 8x schedule has [128, 1280]
  image_batch:                    # a micro-batch of images with image-level labels
    images: 8
    short_side: 160
    long_side: 160
  extra_losses: {}                # name of a file in losses/: its weight

cake:                             # acts in train_final; docs/method/cake.md has the equations
  enabled: false                  # true turns on each of the three parts below that is enabled
  lambda1: 1.0                    # weight of the guided RPN's losses
  lambda2: 0.15                   # weight of the guide's alignment with CLIP, and times lambda3 of L_CD
  lambda3: 0.5
  vocabulary: all                 # the clusters' names: all (base and novel, if the benchmark allows) or base
  label_by: student               # whose embedding puts a region in a cluster: student or teacher
  cd:                             # cluster-level distillation
    enabled: true
    form: mean                    # mean, or printed as in the paper
  bank:                           # CLIP embeddings of the regions that the RPN is surest of
    enabled: true
    capacity: 10                  # entries in a cluster
    min_iou: 0.7                  # of a proposal with a region, to count towards its quality
    min_quality: 1.0              # of an entry, from 0 to 2
    half_lives: 18                # how often an entry's score halves during the stage
  rpn:                            # the RPN that the bank guides
    enabled: true
    form: logit                   # logit, or printed as in the paper
    tau: 5.0                      # temperature of the membership
    rank: 128                     # most directions in the bank's subspace
    refresh_steps: 20             # between updates of the subspace
    box_loss: l1                  # l1 or giou

evaluate:
  min_score: 0.05                 # of a detection
  detections: 100                 # per image; raised if a validation image has more objects
  teacher: true                   # also score the proposer by itself, to see whether training paid off
