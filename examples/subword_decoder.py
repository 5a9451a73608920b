"""Shows how to add a caption decoder, and a region encoder. See docs/extend.md."""

import json
from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from torch import Tensor, nn
from torch.nn import functional as F

from densecap_d2 import DECODER_REGISTRY, ENCODER_REGISTRY, CaptionDecoder, RegionEncoder

END = 0  # The id of the token that ends a caption, which also serves as padding.
POSITIONS = 64


@ENCODER_REGISTRY.register()
class ConvEncoder(RegionEncoder):
    """Encodes a region's grid with a convolution and a linear layer, in place of fc6 and fc7."""

    def __init__(self, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> None:
        super().__init__(cfg, input_shape)
        channels, cells = self.grid_shape.channels, self.grid_shape.height * self.grid_shape.width
        self.conv = nn.Conv2d(channels, channels, 3, padding=1)
        self.hidden = nn.Linear(channels * cells, self.fc_dim)
        self.code = nn.Linear(self.fc_dim, self.dim)

    def encode(self, grid: Tensor, features: Any, boxes: Any) -> tuple[Tensor, Tensor]:
        hidden = self.hidden(self.conv(grid).relu().flatten(1)).relu()
        return hidden, self.code(hidden)


@DECODER_REGISTRY.register()
class SubwordDecoder(CaptionDecoder):
    """Captions a region with a causal transformer, whose first input is the region's code.

    It attends to the cells of the region's grid, and to the objects of the region's image. The box
    offsets are predicted from the hidden state after the caption's last token.
    """

    reads_grid = True
    reads_objects = True

    @classmethod
    def learn_vocabulary(cls, cfg: CfgNode, corpus: Any) -> dict:
        """Train a byte-level BPE tokenizer, which can encode any text, and return it as a dict."""
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer, tokenizer.decoder = (
            pre_tokenizers.ByteLevel(),
            decoders.ByteLevel(),
        )
        trainer = trainers.BpeTrainer(
            vocab_size=cfg.INPUT.DENSECAP.VOCABULARY_SIZE,
            special_tokens=["<end>"],
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
            show_progress=False,
        )
        tokenizer.train_from_iterator(map(str.lower, corpus.phrases()), trainer)
        return json.loads(tokenizer.to_str())

    def __init__(self, cfg: CfgNode, vocabulary: dict, grid: ShapeSpec) -> None:
        super().__init__(cfg, vocabulary)
        self.tokenizer = Tokenizer.from_str(json.dumps(vocabulary))
        options, size = cfg.MODEL.DENSECAP, self.tokenizer.get_vocab_size()
        dim, depth = options.DIM, options.DECODER.OPTIONS.get("LAYERS", 2)
        self.region = nn.Linear(2 * dim if options.CONTEXT.SOURCE else dim, dim)
        self.cell = nn.Linear(grid.channels, dim)
        self.cell_positions = nn.Embedding(grid.height * grid.width, dim)
        self.object = nn.Linear(dim + 5, dim)
        self.embedding = nn.Embedding(size, dim)
        self.positions = nn.Embedding(POSITIONS, dim)
        self.layers = nn.ModuleList(
            nn.TransformerDecoderLayer(dim, 4, 2 * dim, 0.0, batch_first=True) for _ in range(depth)
        )
        self.classifier = nn.Linear(dim, size)
        self.box = nn.Linear(dim, 4)

    def forward(self, regions: Any, tokens: Tensor) -> Tensor:
        """Return the hidden states (R, T + 1, D) after the region and each of `tokens` (R, T)."""
        region = self.region(torch.cat([regions.code, regions.context], dim=1))
        states = torch.cat([region[:, None], self.embedding(tokens)], dim=1)
        states = states + self.positions.weight[: states.shape[1]]
        mask = nn.Transformer.generate_square_subsequent_mask(states.shape[1], states.device)
        cells = self.cell(regions.grid.flatten(2).mT) + self.cell_positions.weight
        objects = self.object(torch.cat([regions.objects, regions.object_geometry], dim=2))
        memory = torch.cat([cells, objects], dim=1)
        is_padding = F.pad(~regions.object_mask, (cells.shape[1], 0))
        for layer in self.layers if len(states) else ():
            states = layer(states, memory, mask, memory_key_padding_mask=is_padding)
        return states

    def read(self, regions: Any, texts: Sequence[str]) -> tuple[Tensor, Tensor, Tensor]:
        """Run the decoder on one text for each of R regions, with teacher forcing.

        Returns:
            The texts' log-probabilities (R,), their lengths (R,) in tokens including END, and the
            box offsets (R, 4).
        """
        rows = [[*self.tokenizer.encode(text.lower()).ids[: POSITIONS - 1], END] for text in texts]
        steps = max(map(len, rows), default=1)
        padded = [row + [END] * (steps - len(row)) for row in rows]
        tokens = regions.code.new_tensor(padded, dtype=torch.long).view(-1, steps)
        lengths = tokens.new_tensor([len(row) for row in rows])
        states = self(regions, tokens[:, :-1])
        each = -F.cross_entropy(self.classifier(states).mT, tokens, reduction="none")
        real = torch.arange(steps, device=tokens.device) < lengths[:, None]
        offsets = self.box(states[torch.arange(len(rows)), lengths - 1])
        return (each * real).sum(dim=1), lengths, offsets

    def losses(self, regions: Any, texts: Sequence[str], boxes: Any) -> dict[str, Tensor]:
        log_probs, lengths, offsets = self.read(regions, texts)
        caption = -log_probs.sum() / lengths.sum().clamp(min=1)
        return {"loss_caption": caption, "loss_box": boxes.loss(offsets)}

    def generate(self, regions: Any, options: Any) -> tuple[list[str], Tensor, Tensor]:
        """Write each caption greedily, token by token."""
        tokens = regions.code.new_zeros(len(regions.code), 0, dtype=torch.long)
        for _ in range(min(options.max_tokens, POSITIONS)):
            if (ended := (tokens == END).any(dim=1)).all():
                break
            best = self.classifier(self(regions, tokens)[:, -1]).argmax(dim=1)
            tokens = torch.cat([tokens, best.masked_fill(ended, END)[:, None]], dim=1)
        captions = [text.strip() for text in self.tokenizer.decode_batch(tokens.tolist())]
        log_probs, lengths, offsets = self.read(regions, captions)
        return captions, (log_probs / lengths).exp(), offsets

    def score_phrase(self, regions: Any, text: str, floor: Tensor) -> Tensor:
        return self.read(regions, [text] * len(floor))[0]

    def offsets_for(self, regions: Any, texts: Sequence[str]) -> Tensor:
        return self.read(regions, texts)[2]
