"""OWL-ViT's forward pass, on the weights that transformers loads.

It has no query for "any object" that works as well as MAVL's, so a box's class-agnostic score is its best
score over a fixed list of everyday names. B: images, P: patches, each with one box.
"""

from collections.abc import Callable, Sequence
from functools import cache

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torchvision.ops import box_convert
from transformers import OwlViTForObjectDetection
from transformers.models.owlvit.modeling_owlvit import OwlViTEncoderLayer
from transformers.utils.constants import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

from ovd.pipeline.images.resampling import resize_image
from ovd.pipeline.kernels import pixels
from ovd.pipeline.kernels.linear import FusedLinear
from ovd.pipeline.kernels.transformer import BlockWeights, FusedTransformer
from ovd.pipeline.runtime.hardware import Hardware
from ovd.pipeline.teachers.proposer import Candidates, Proposals
from ovd.pipeline.teachers.proposers.owlvit import read_everyday_names


class OwlVit:
    @torch.no_grad()
    def __init__(
        self, model: OwlViTForObjectDetection, tokenize: Callable[[str], list[int]], hardware: Hardware
    ) -> None:
        self.tokenize = tokenize
        self.hardware = hardware
        self.image_encoder = model.owlvit.vision_model
        blocks = [_get_block_weights(layer) for layer in self.image_encoder.encoder.layers]
        self.image_encoder.encoder = FusedTransformer(
            blocks, heads=self.image_encoder.config.num_attention_heads, hardware=hardware
        )
        self.precision: str = self.image_encoder.encoder.precision
        # The heads' last layers stay in fp32: bf16 would move boxes by pixels.
        box_layers = (model.box_head.dense0, model.box_head.dense1)
        class_layer = model.class_head.dense0
        self.box_hidden = [FusedLinear(layer.weight, layer.bias, hardware, activation="gelu") for layer in box_layers]
        self.class_embedding = FusedLinear(class_layer.weight, class_layer.bias, hardware)
        self.model = model.to(hardware.device).eval()
        self.image_encoder.embeddings.to(hardware.dtype)
        self.everyday = self._encode(read_everyday_names())
        self.query = cache(lambda name: self._encode([name]))

    def _encode(self, texts: Sequence[str]) -> Tensor:
        """Unit rows. Attention is causal and the end token is read out, so padding needs no mask."""
        tokens = pad_sequence([torch.tensor(self.tokenize(text)) for text in texts], batch_first=True)
        return F.normalize(self.model.owlvit.get_text_features(tokens.to(self.hardware.device)).pooler_output, dim=1)

    def prepare(self, image: Image.Image) -> Tensor:
        """Return the RGB `image` as [side, side, 3] uint8, stretched to the image encoder's input size."""
        side = self.image_encoder.config.image_size  # stretched, not padded, as in its training
        return pixels.to_tensor(resize_image(image, (side, side), Image.Resampling.BICUBIC))

    @torch.inference_mode()
    def propose(self, inputs: Sequence[Tensor], labels: Sequence[Sequence[str]]) -> list[Proposals]:
        """Predict one box for each patch, and score it as any object and as each label.

        Args:
            inputs: B [side, side, 3] uint8 images from `prepare`.
            labels: the class names to query in each image.

        Returns:
            For each image, candidates that share the same [P, 4] boxes and differ in their [P] sigmoid scores.
            Boxes are (x1, y1, x2, y2), where the image spans 0 to 1.
        """
        model = self.model
        image_encoder = self.image_encoder
        batch = pixels.normalize_images(inputs, OPENAI_CLIP_MEAN, OPENAI_CLIP_STD, self.hardware)
        tokens = image_encoder.pre_layernorm(image_encoder.embeddings(batch).float())
        tokens = image_encoder.post_layernorm(image_encoder.encoder(tokens).float())
        patches = model.layer_norm(tokens[:, 1:] * tokens[:, :1])  # [B, P, 768]
        hidden = self.box_hidden[1](self.box_hidden[0](patches)).float()
        embeddings = F.normalize(self.class_embedding(patches).float(), dim=2)
        return [self._propose_for_image(*fields) for fields in zip(patches, hidden, embeddings, labels, strict=True)]

    def _propose_for_image(
        self, patches: Tensor, hidden: Tensor, embeddings: Tensor, names: Sequence[str]
    ) -> Proposals:
        """Image by image and name by name, so that no result depends on the other queries."""
        head = self.model.class_head
        centers = (self.model.box_head.dense2(hidden) + self.model.box_bias).sigmoid()
        cosines = torch.stack([(embeddings @ q.T).amax(dim=1) for q in (self.everyday, *map(self.query, names))], dim=1)
        logits = (cosines + head.logit_shift(patches)) * (F.elu(head.logit_scale(patches)) + 1)
        boxes = box_convert(centers.cpu(), "cxcywh", "xyxy")
        objects, *named = (Candidates(boxes, column.sigmoid()) for column in logits.T.contiguous().cpu())
        return Proposals(objects, dict(zip(names, named, strict=True)))


def _get_block_weights(layer: OwlViTEncoderLayer) -> BlockWeights:
    attention = layer.self_attn
    mlp = layer.mlp
    qkv = (attention.q_proj, attention.k_proj, attention.v_proj)
    weight = torch.cat([projection.weight for projection in qkv])
    bias = torch.cat([projection.bias for projection in qkv])
    return BlockWeights(layer.layer_norm1, weight, bias, attention.out_proj, layer.layer_norm2, mlp.fc1, mlp.fc2)
