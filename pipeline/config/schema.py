"""The type of `params.yaml`. No field has a default: the file is the whole truth.

The sentence for each field stands beside it in `presets/demo.yaml`, and so in every project's `params.yaml`.
"""

import math
import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from ovd.pipeline.config.model_kinds import MODEL_KINDS
from ovd.pipeline.config.proposer_files import IMPORTED
from ovd.pipeline.config.value_types import (
    Count,
    Jitter,
    LearningRate,
    Name,
    NumericSetting,
    PatchCount,
    Positive,
    Prompt,
    ProposerName,
    Score,
    Side,
    Steps,
    TileSize,
    Weight,
    Whole,
    Zoom,
    require_choice,
)


class SettingsSection(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Paths(SettingsSection):
    data: Path
    backbone: Path | None
    clip: Path | None
    proposer: Path | None
    start: Path | None


class Ingest(SettingsSection):
    novel: list[Name]
    unscored: list[Name]
    synonyms: dict[Name, list[Name]]
    train_corrections: bool
    unannotated: list[Name]
    only: str | None
    include: list[Name]
    exclude: list[Name]
    background: list[Name]
    unfinished: list[Name]
    unlisted: bool
    split_by: Annotated[str, require_choice("content", "folder")]
    val_share: Annotated[Weight, Field(lt=1)]
    split_seed: Whole | None
    random_synsets: Whole
    demo_scenes: tuple[Count, Count]


class Tag(SettingsSection):
    mining: Annotated[str, require_choice("natural", "oc-ovd")]


class Clip(SettingsSection):
    model: str
    weights: str

    @model_validator(mode="after")
    def _validate_activation(self) -> Self:
        if self.weights == "openai" and not self.model.endswith("-quickgelu"):
            raise ValueError(f"OpenAI's weights need QuickGELU. Did you mean clip.model '{self.model}-quickgelu'?")
        return self


class Propose(SettingsSection):
    proposer: ProposerName
    weights: str | None
    names: Annotated[str, require_choice("captions", "auto", "all")]
    prompt: Prompt
    candidates: Count
    keep_above: Score | None


class EmbedRegions(SettingsSection):
    boxes: Whole


class EmbedText(SettingsSection):
    encoder: Annotated[str, require_choice("clip", "owlvit")]
    prompt: Prompt
    ensemble: bool

    @model_validator(mode="after")
    def _validate_templates(self) -> Self:
        if self.ensemble and self.encoder != "clip":
            raise ValueError("ensemble needs the encoder clip")
        return self


class Fpn(SettingsSection):
    first_level: Annotated[int, Field(ge=2, le=4)]
    channels: Count
    head_width: Count


class Model(SettingsSection):
    kind: Annotated[str, require_choice(*MODEL_KINDS)]
    depth: Literal[18, 34, 50, 101]
    weights: str
    fpn: Fpn
    anchor_sizes: Annotated[list[Count], Field(min_length=1)]
    rpn_train: tuple[Count, Count]
    rpn_test: tuple[Count, Count]
    rois: Annotated[int, Field(ge=4)]
    box_voting: bool
    masks: bool
    logit_bias: Annotated[float, NumericSetting] | None

    @model_validator(mode="after")
    def _validate_kind(self) -> Self:
        MODEL_KINDS[self.kind].validate(self)
        return self


class Batch(SettingsSection):
    images: Count
    short_side: Side
    long_side: Side

    @model_validator(mode="after")
    def _validate_side_order(self) -> Self:
        if self.long_side < self.short_side:
            raise ValueError("long_side should be at least short_side")
        return self


class Batches(SettingsSection):
    micro_batches: Count
    flip: bool
    jitter: Jitter | None
    zoom: Zoom | None
    repeat_threshold: Score
    patches: PatchCount
    box: Batch


class Finetune(SettingsSection):
    encoder_lr: Weight
    layer_decay: Annotated[Positive, Field(le=1)]
    distill: Score


class Train(SettingsSection):
    steps: Steps
    min_steps: Whole
    lr: LearningRate
    warmup_steps: Whole
    max_grad_norm: Positive | None

    def resolve_steps(self, images: int, batches: Batches) -> int:
        """Return `steps` as a number of optimizer steps.

        Epochs are converted for a training set of `images` images and rounded up; a step consumes `batches.box.images *
        batches.micro_batches` images. The result is then at least `min_steps`.
        """
        if isinstance(self.steps, int):
            return self.steps
        epochs = float(self.steps.removesuffix(" epochs"))
        return max(math.ceil(epochs * images / (batches.box.images * batches.micro_batches)), self.min_steps)


class TrainBase(Train):
    start: str | None


class TrainRkd(Train):
    teacher_boxes: Count
    regions: Annotated[str, require_choice("teacher", "rpn")]


class TrainFinal(Train):
    parent: Annotated[str, require_choice("base", "rkd")]
    rkd: bool
    pis: bool
    transfer: bool
    dense: bool
    labeler: Annotated[str, require_choice("teacher", "base")]
    min_score: Score | None
    full_score: Annotated[Score, Field(gt=0)] | None
    thresholds: dict[Name, Score]
    label_box: Annotated[str, require_choice("teacher", "teacher_largest", "rpn_largest", "rpn_max_score")]
    jitter: Jitter | None
    image_batch: Batch
    extra_losses: dict[str, Weight]


class ClusterDistillation(SettingsSection):
    enabled: bool
    form: Annotated[str, require_choice("mean", "printed")]


class Bank(SettingsSection):
    enabled: bool
    capacity: Annotated[Count, Field(le=1000)]
    min_iou: Score
    min_quality: Annotated[Weight, Field(lt=2)]
    half_lives: Positive


class GuidedRpn(SettingsSection):
    enabled: bool
    form: Annotated[str, require_choice("logit", "printed")]
    tau: Positive
    rank: Annotated[Count, Field(le=1024)]
    refresh_steps: Count
    box_loss: Annotated[str, require_choice("l1", "giou")]


class Cake(SettingsSection):
    enabled: bool
    lambda1: Weight
    lambda2: Weight
    lambda3: Weight
    vocabulary: Annotated[str, require_choice("all", "base")]
    label_by: Annotated[str, require_choice("student", "teacher")]
    cd: ClusterDistillation
    bank: Bank
    rpn: GuidedRpn


class Evaluate(SettingsSection):
    min_score: Score
    detections: Count
    teacher: bool


class Settings(SettingsSection):
    beta1: Weight
    beta2: Weight
    alpha: Weight
    seed: Whole
    detection_loss: Annotated[str, require_choice("sampled", "matched", "aligned")]
    federated_classes: Whole
    optimiser: Annotated[str, require_choice("sgd", "adamw")]
    benchmark: Annotated[str, require_choice("ws-ovd", "c-ovd", "g-ovd", "v-ovd")]
    tile_size: TileSize
    threshold_images: Whole
    paths: Paths
    ingest: Ingest
    tag: Tag
    clip: Clip
    propose: Propose
    embed_regions: EmbedRegions
    embed_text: EmbedText
    model: Model
    finetune: Finetune
    batches: Batches
    train_base: TrainBase
    train_rkd: TrainRkd
    train_final: TrainFinal
    cake: Cake
    evaluate: Evaluate

    @property
    def knows_novel_names(self) -> bool:
        return self.benchmark in ("ws-ovd", "g-ovd")

    @property
    def uses_pseudo_boxes(self) -> bool:
        return self.benchmark in ("ws-ovd", "c-ovd") and self.train_final.pis and bool(self.train_final.steps)

    @property
    def uses_dense_labels(self) -> bool:
        return self.knows_novel_names and self.train_final.dense and bool(self.train_final.steps)

    @property
    def uses_base_labeler(self) -> bool:
        """It ignores `train_final.steps`, so that a change of the steps does not rerun `relabel`."""
        return self.knows_novel_names and self.train_final.dense and self.train_final.labeler == "base"

    @property
    def uses_transfer(self) -> bool:
        """Without pseudo-boxes its fresh layers would see base classes alone, and discard what was distilled."""
        return self.uses_pseudo_boxes and self.train_final.transfer

    @property
    def uses_self_distillation(self) -> bool:
        """False unless `embed_text.encoder` is the one that the pretrained class head was trained with."""
        is_possible = MODEL_KINDS[self.model.kind].pretrained_text_encoder == self.embed_text.encoder
        return is_possible and bool(self.finetune.distill and (self.beta1 or self.beta2))

    @property
    def uses_regions(self) -> bool:
        final = self.train_final
        by_largest = self.uses_pseudo_boxes and final.label_box == "teacher_largest"
        return bool(self.train_rkd.steps or by_largest or (final.steps and (final.rkd or self.cake.enabled)))

    @model_validator(mode="after")
    def _validate_distillation(self) -> Self:
        if self.uses_regions and self.embed_text.encoder != "clip":
            raise ValueError(
                "RKD, CAKE and teacher_largest need CLIP's embeddings, so embed_text.encoder should be clip, "
                "and embed_regions.boxes at least train_rkd.teacher_boxes"
            )
        return self

    @model_validator(mode="after")
    def _validate_stored_box_count(self) -> Self:
        if self.embed_regions.boxes > self.propose.candidates:
            raise ValueError(f"embed_regions.boxes should be at most propose.candidates ({self.propose.candidates})")
        if self.uses_regions and self.train_rkd.teacher_boxes > self.embed_regions.boxes:
            raise ValueError(
                f"train_rkd.teacher_boxes should be at most embed_regions.boxes ({self.embed_regions.boxes})"
            )
        return self

    @model_validator(mode="after")
    def _validate_dense_labels(self) -> Self:
        if self.uses_dense_labels and self.propose.names != "all":
            raise ValueError("train_final.dense needs a box for every object, so propose.names should be all")
        return self

    @model_validator(mode="after")
    def _validate_benchmark_labels(self) -> Self:
        if self.benchmark == "c-ovd" and self.propose.proposer == IMPORTED:
            raise ValueError("benchmark c-ovd needs a proposer: imported boxes are labelled with the novel names")
        return self

    @model_validator(mode="after")
    def _validate_lvis_options(self) -> Self:
        if self.federated_classes and self.detection_loss != "sampled":
            raise ValueError("federated_classes needs the detection_loss sampled")
        if self.ingest.random_synsets and self.benchmark != "c-ovd":
            raise ValueError(
                "ingest.random_synsets is for training without the novel names, so benchmark should be c-ovd"
            )
        return self

    @model_validator(mode="after")
    def _validate_kind_support(self) -> Self:
        used_features = {
            "jitter": ("supports_jitter", self.batches.jitter or self.train_final.jitter),
            "model.logit_bias": ("supports_logit_bias", self.model.logit_bias is not None),
            "batches.patches": ("supports_patches", isinstance(self.batches.patches, int)),
        }
        for setting, (field, is_used) in used_features.items():
            kinds = [name for name, kind in MODEL_KINDS.items() if getattr(kind, field)]
            if is_used and self.model.kind not in kinds:
                raise ValueError(f"{setting} is set, so model.kind should be {' or '.join(kinds)}")
        return self

    @model_validator(mode="after")
    def _validate_weights(self) -> Self:
        if not MODEL_KINDS[self.model.kind].uses_backbone_weights:
            return self
        depth = self.model.depth
        name = self.model.weights
        if self.paths.backbone is None and not re.fullmatch(rf"resnet{depth}\.(?!pkl|pth|safetensors)\w+", name):
            raise ValueError(
                f"model.weights should be a timm ResNet of depth {depth}, such as 'resnet{depth}.a1_in1k', "
                f"not '{name}'. A local file goes in paths.backbone"
            )
        return self
