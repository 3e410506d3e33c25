"""MAVL's network, with the parameter names of its released checkpoints.

Its three parts are separate methods, as they are reused differently: `encode_image` once for an image,
`encode_text` once for a query, and only the small `fuse` for each pair.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torchvision.models import resnet101
from torchvision.models._utils import IntermediateLayerGetter
from torchvision.ops import FrozenBatchNorm2d
from transformers import RobertaConfig, RobertaModel

from ovd.pipeline.teachers.proposers.mavl.deformable import HEADS, LEVELS, WIDTH
from ovd.pipeline.teachers.proposers.mavl.layers import (
    FEED_FORWARD_DIM,
    DecoderLayer,
    EncoderLayer,
    compute_cell_centers,
    encode_sine_positions,
)

OBJECTS = 300
DEPTH = 6
ROBERTA_BASE = {"vocab_size": 50265, "max_position_embeddings": 514, "type_vocab_size": 1, "layer_norm_eps": 1e-5}


class _Stack(nn.Module):
    def __init__(self, layer: Callable[[], nn.Module], count: int = DEPTH) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layer() for _ in range(count))


class _Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.level_embed = nn.Parameter(torch.randn(LEVELS, WIDTH))
        self.encoder = _Stack(EncoderLayer)
        self.decoder = _Stack(DecoderLayer)
        self.reference_points = nn.Linear(WIDTH, 2)
        self.text_encoder = RobertaModel(RobertaConfig(**ROBERTA_BASE))
        self.resizer = nn.ModuleDict({"fc": nn.Linear(768, WIDTH), "layer_norm": nn.LayerNorm(WIDTH, eps=1e-12)})
        self.img_text_attn = _Stack(lambda: nn.TransformerEncoderLayer(WIDTH, HEADS, FEED_FORWARD_DIM, dropout=0))


class _BoxHead(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(WIDTH, width) for width in (WIDTH, WIDTH, 4))

    def forward(self, x: Tensor) -> Tensor:
        return self.layers[2](self.layers[1](self.layers[0](x).relu()).relu())


class MavlNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        outputs = {name: name for name in ("layer2", "layer3", "layer4")}
        body = IntermediateLayerGetter(resnet101(norm_layer=FrozenBatchNorm2d), outputs)
        self.backbone = nn.ModuleList([nn.ModuleDict({"body": body})])
        convolutions = [nn.Conv2d(channels, WIDTH, 1) for channels in (512, 1024, 2048)]
        convolutions.append(nn.Conv2d(2048, WIDTH, 3, stride=2, padding=1))
        self.input_proj = nn.ModuleList(nn.Sequential(conv, nn.GroupNorm(32, WIDTH)) for conv in convolutions)
        self.transformer = _Transformer()
        self.query_embed = nn.Embedding(OBJECTS, 2 * WIDTH)
        # The checkpoint lists each head six times. The last is loaded last, and is the one that counts.
        self.class_embed = nn.ModuleList([nn.Linear(WIDTH, 256)] * DEPTH)
        self.bbox_embed = nn.ModuleList([_BoxHead()] * DEPTH)

    @property
    def resnet(self) -> nn.Module:
        return self.get_submodule("backbone.0.body")

    def reference_points(self) -> Tensor:
        """[300, 2], in fp32 even under autocast."""
        with torch.autocast(self.query_embed.weight.device.type, enabled=False):
            return self.transformer.reference_points(self.query_embed.weight[:, :WIDTH]).sigmoid()

    def encode_image(self, image: Tensor) -> Tensor:
        """Return the decoder's [300, 256] object states for a normalized [1, 3, H, W] `image`."""
        c3, c4, c5 = self.resnet(image).values()
        maps = [project(x)[0] for project, x in zip(self.input_proj, (c3, c4, c5, c5), strict=True)]
        shapes = [(x.shape[1], x.shape[2]) for x in maps]
        cells = torch.cat([x.flatten(1).T for x in maps]).float()
        levels = zip(shapes, self.transformer.level_embed, strict=True)
        position = torch.cat([encode_sine_positions(*shape, image.device) + level for shape, level in levels])
        centres = torch.cat([compute_cell_centers(*shape, image.device) for shape in shapes])
        for layer in self.transformer.encoder.layers:
            cells = layer(cells, position, centres, shapes)
        query_position, state = self.query_embed.weight.split(WIDTH, dim=1)
        reference = self.reference_points()
        for layer in self.transformer.decoder.layers:
            state = layer(state, query_position, reference, cells, shapes)
        return state

    def encode_text(self, token_ids: Tensor) -> Tensor:
        """Return [L, 256] text features for the [L] `token_ids`, which include the start and end tokens."""
        resizer = self.transformer.resizer
        return resizer["layer_norm"](resizer["fc"](self.transformer.text_encoder(token_ids[None]).last_hidden_state[0]))

    def fuse(self, objects: Tensor, texts: Sequence[Tensor]) -> Tensor:
        """Run self-attention over the object states joined with each text.

        Args:
            objects: [300, 256] object states from `encode_image`.
            texts: [L, 256] features from `encode_text` for each query; L may differ between them.

        Returns:
            [len(texts), 300, 256] object states after attending to each text.
        """
        joined = pad_sequence([torch.cat([objects, text]) for text in texts])
        lengths = torch.tensor([OBJECTS + len(text) for text in texts], device=objects.device)
        padding = torch.arange(len(joined), device=objects.device) >= lengths[:, None]
        for layer in self.transformer.img_text_attn.layers:
            joined = layer(joined, src_key_padding_mask=padding)
        return joined[:OBJECTS].transpose(0, 1)

    def predict(self, fused: Tensor) -> tuple[Tensor, Tensor]:
        """Predict a box and a score for each object state.

        Args:
            fused: [T, 300, 256] object states from `fuse`, for T texts.

        Returns:
            [T, 300, 4] boxes as (cx, cy, w, h) in [0, 1], and [T, 300] scores: 1 minus the probability of "no object".
        """
        deltas = self.bbox_embed[-1](fused)
        deltas[..., :2] += torch.logit(self.reference_points(), eps=1e-5)
        return deltas.sigmoid(), 1 - self.class_embed[-1](fused).softmax(dim=-1)[..., -1]
