"""Choosing what a region is called, among thousands of names, most of which no label has."""

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn
from torch.nn import functional as F

from ...fast_cpu.kernels import derived, linear
from ...layers import Linear
from .. import RegionCodes
from .siglip import LOGIT_SCALE


class Namer(nn.Module):
    """Compares a region's embedding with each name's, as it is and with a learned correction.

    The correction is far better on small regions and on the names in the training data, and learns
    that all other names are wrong. SigLIP alone knows them all, given a large region. So the two
    are multiplied, and the larger the region, the more SigLIP counts.
    """

    vectors: Tensor  # (names, C): each name's embedding, or zeros until it is computed
    centre: Tensor  # (C,): the running mean of regions' embeddings

    def __init__(
        self, *, names: int, width: int, dim: int, zero_shot_weight: float, options: CfgNode
    ) -> None:
        """
        Args:
            names: how many there are.
            width: C, the size of an embedding.
            dim: D, the size of a code.
            zero_shot_weight: the exponent of SigLIP's probabilities, for a whole picture.
            options: the config's MODEL.DENSECAP.NAMING.
        """
        super().__init__()
        self.options = options
        self.register_buffer("vectors", torch.zeros(names, width))
        self.register_buffer("centre", torch.zeros(width))
        self.shape = nn.Sequential(nn.Linear(2, dim), nn.ReLU())
        self.hidden = nn.Sequential(
            nn.Dropout(0.1), Linear(2 * width + 3 * dim, dim), nn.ReLU(), nn.Dropout(0.1)
        )
        self.correction = nn.Linear(dim, width)
        nn.init.zeros_(self.correction.weight)
        self.prior = nn.Parameter(torch.zeros(names))
        self.zero_shot_weight = zero_shot_weight

    def directions(self, names: Tensor | slice = slice(None)) -> Tensor:
        """Return unit vectors (len(names), C) from the mean name's embedding to each of these."""
        return derived(self._directions, self.prior, self.vectors)[names]

    def centred(self, embeddings: Tensor) -> Tensor:
        """Return unit vectors (R, C) from the mean region's embedding to each of these."""
        return F.normalize(embeddings - self.centre)

    def forward(self, regions: RegionCodes, embeddings: Tensor) -> Tensor:
        """Return the learned logits (R, names) of regions with these SigLIP embeddings (R, C)."""
        if self.training and torch.is_grad_enabled() and len(embeddings):
            self.centre.lerp_(embeddings.mean(dim=0), 0.02)
        centred = self.centred(embeddings)
        context = regions.context if regions.context.shape[1] else regions.code
        unit_variance = centred * centred.shape[1] ** 0.5
        # Within one patch, only its shape tells a person from a handbag.
        shape = self.shape(regions.extras.sides.log() + 2)
        inputs = [unit_variance, regions.extras.early, regions.code, context, 3 * shape]
        query = self.options.COSINE_SCALE * centred + self.correction(
            self.hidden(torch.cat(inputs, dim=1))
        )
        return linear(query, self.directions()) + 10 * self.prior  # AdamW moves a bias slowly.

    @torch.no_grad()
    def imprint(
        self, regions: RegionCodes, embeddings: Tensor, names: Tensor, taught: list[int]
    ) -> None:
        """Move each of the `taught` names towards the regions that have it as their name (R,).

        To SigLIP a made-up word means nothing, and a word of some trade may mean something else.
        """
        for name in set(names.tolist()).intersection(taught):
            own = embeddings[names == name]
            logits = self.zero_shot(own)
            logits[:, taught] = -torch.inf
            meaning = logits.softmax(
                dim=1
            ) @ self.vectors + self.options.TRAINING.OWN_LOOK * self.centred(own)
            moved = self.vectors[name].lerp(
                meaning.mean(dim=0).float(), self.options.TRAINING.IMPRINT_RATE
            )
            self.vectors[name] = F.normalize(moved, dim=0)

    def choose(self, regions: RegionCodes, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        """Choose each region's name, by the learned probabilities and SigLIP's own.

        Returns:
            The chance (R,) that at least one of the two is right, and the name's index (R,).
        """
        learned = self(regions, embeddings).float().softmax(dim=1)
        zero_shot = self.zero_shot(embeddings)
        area = regions.extras.sides.prod(dim=1, keepdim=True).clamp(max=1)
        floor = self.options.FLOOR * area**2
        joint = (learned + floor).log() + self.zero_shot_weight * area.sqrt() * zero_shot
        best = joint.argmax(dim=1, keepdim=True)
        both_wrong = (1 - learned.gather(1, best)) * (1 - zero_shot.softmax(dim=1).gather(1, best))
        return 1 - both_wrong.squeeze(1), best.squeeze(1)

    def probabilities(self, regions: RegionCodes, embeddings: Tensor) -> Tensor:
        """Mix the learned probabilities (R, names) with SigLIP's own.

        SigLIP knows the names that no label had, and is right about large regions.
        """
        learned = self(regions, embeddings).float().softmax(dim=1)
        share = self.zero_shot_share(regions.extras.sides.prod(dim=1, keepdim=True).clamp(max=1))
        return (1 - share) * learned + share * self.zero_shot(embeddings).softmax(dim=1)

    def zero_shot_share(self, area: Tensor) -> Tensor:
        """Return SigLIP's share in `probabilities`, for regions of this share of their picture."""
        return area / 2

    def zero_shot(self, embeddings: Tensor) -> Tensor:
        """Return SigLIP's own logits (R, names)."""
        return _logits(embeddings - self.centre / 2, self.vectors)

    def doubts(self, regions: RegionCodes, embeddings: Tensor) -> Tensor:
        """Return a cost (R, names) for mentioning each name, which is 0 if SigLIP sees the thing.

        It rises the further the name falls below the best ones, both in the region and in the
        picture.
        """
        logits = torch.stack([self.zero_shot(e) for e in (embeddings, regions.extras.picture)])
        bar = logits.topk(min(self.options.IN_VIEW, len(self.vectors))).values[..., -1:]
        return self.options.DOUBT * (bar - logits).clamp(min=0).amin(dim=0)

    def fit(self, embeddings: Tensor, texts: Tensor) -> Tensor:
        """Return SigLIP's logits (R, T) for text embeddings (T, C), less the mean name's."""
        return _logits(embeddings, texts - self.vectors.mean(dim=0))

    def rivals(self, embeddings: Tensor) -> Tensor:
        """Return a soft maximum (R, 1) of `fit` over all names."""
        return self.fit(embeddings, self.vectors).logsumexp(dim=1, keepdim=True)

    def _directions(self) -> Tensor:
        return F.normalize(self.vectors - self.vectors.mean(dim=0))


def _logits(embeddings: Tensor, texts: Tensor) -> Tensor:
    """Return SigLIP's logits (R, T) in float32, since bfloat16 would round them to 0.1."""
    with torch.autocast(embeddings.device.type, enabled=False):
        return linear(LOGIT_SCALE * embeddings.float(), texts.float())
