"""Classifies a region among thousands of class names, most of which have no training labels."""

from collections.abc import Callable
from functools import partial

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn
from torch.nn import functional as F

from ...modeling.fast_cpu.kernels import derived, linear
from ...modeling.layers import Linear, add_table
from ..lexicon import Lexicon
from ..networks.siglip import LOGIT_SCALE, Siglip
from .pooling import Evidence


class Namer(nn.Module):
    """Classifies regions by comparing their SigLIP embeddings with those of the class names.

    There are two classifiers. The learned one (`forward`) adds a trained correction to the region's
    embedding. It is far better on small regions and on names in the training data, but learns to
    reject all other names. The zero-shot one (`zero_shot`) handles every name, but needs a large
    region. `choose` and `probabilities` combine the two, with more zero-shot weight for larger
    regions.
    """

    vectors: Tensor  # (names, C): each name's embedding, or zeros until it is computed
    centre: Tensor  # (C,): the running mean of regions' embeddings
    kind_of_name: Tensor  # (names,): the index of each name's kind
    is_presuming: Tensor  # (names,)
    is_role: Tensor  # (names,)

    def __init__(self, cfg: CfgNode, lexicon: Lexicon, siglip: Siglip) -> None:
        super().__init__()
        options, names, width = cfg.MODEL.DENSECAP, len(lexicon.names), siglip.width
        self.lexicon, self.siglip, self.options, dim = lexicon, siglip, options.NAMING, options.DIM
        self._text_cache = cfg.SOLVER.FEATURE_CACHE
        add_table(self, "kind_of_name", lexicon.kind_ids)
        add_table(self, "is_presuming", [n in options.DECODER.PRESUMING for n in lexicon.names.ids])
        self.presuming_share = options.DECODER.PRESUMING_SHARE
        add_table(self, "is_role", [name in options.DECODER.ROLES for name in lexicon.names.ids])
        self.role_share, self.role_area = options.DECODER.ROLE_SHARE, options.DECODER.ROLE_AREA
        self.register_buffer("vectors", torch.zeros(names, width))
        self.register_buffer("centre", torch.zeros(width))
        self.shape = nn.Sequential(nn.Linear(2, dim), nn.ReLU())
        self.hidden = nn.Sequential(
            nn.Dropout(0.1), Linear(2 * width + 3 * dim, dim), nn.ReLU(), nn.Dropout(0.1)
        )
        self.correction = nn.Linear(dim, width)
        nn.init.zeros_(self.correction.weight)
        self.prior = nn.Parameter(torch.zeros(names))
        self.zero_shot_weight = options.DECODER.ZERO_SHOT_WEIGHT

    def embed_new_names(self) -> None:
        """Compute the text embeddings of the names that have none yet, in place."""
        self._fill(self.vectors, partial(self.siglip.embed_texts, cache=self._text_cache))

    def directions(self, names: Tensor | slice = slice(None)) -> Tensor:
        """Return the names' embeddings (..., C), minus the mean of all names, as unit vectors."""
        return derived(self._directions, self.prior, self.vectors)[names]

    def centred(self, embeddings: Tensor) -> Tensor:
        """Subtract the running mean from regions' embeddings (R, C), and normalise them."""
        return F.normalize(embeddings - self.centre)

    def forward(self, regions: Evidence, embeddings: Tensor) -> Tensor:
        """Run the learned classifier. In training with gradients, this also updates `centre`.

        Args:
            regions: the pooled features of R regions.
            embeddings: (R, C), the regions' SigLIP embeddings.

        Returns:
            The logits (R, names).
        """
        if self.training and torch.is_grad_enabled() and len(embeddings):
            self.centre.lerp_(embeddings.mean(dim=0), 0.02)
        centred = self.centred(embeddings)
        code, context = regions.codes.code, regions.codes.context
        unit_variance = centred * centred.shape[1] ** 0.5
        # For boxes within one patch, only the box's shape distinguishes a person from a handbag.
        shape = self.shape(regions.appearance.sides.log() + 2)
        inputs = [
            unit_variance,
            regions.appearance.early,
            code,
            context if context.shape[1] else code,
            3 * shape,
        ]
        query = self.options.COSINE_SCALE * centred + self.correction(
            self.hidden(torch.cat(inputs, dim=1))
        )
        # The factor 10 speeds up the learning of the bias, which AdamW moves slowly.
        return linear(query, self.directions()) + 10 * self.prior

    @torch.no_grad()
    def imprint(self, regions: Evidence, embeddings: Tensor, names: Tensor) -> None:
        """Move the embeddings of the taught names towards their training regions, in place.

        SigLIP's text embedding is useless for a made-up word, and may be wrong for jargon. The
        target is the zero-shot-weighted mean of the other names' embeddings, plus a little of the
        regions' own.

        Args:
            regions: the pooled features of R regions. Only subclasses use them.
            embeddings: (R, C), the regions' SigLIP embeddings.
            names: (R,), the index of each region's true name, or -1.
        """
        taught = self.lexicon.taught
        for name in set(names.tolist()).intersection(taught):
            own = embeddings[names == name]
            logits = self.zero_shot(own)
            logits[:, taught] = -torch.inf
            options = self.options.TRAINING
            meaning = logits.softmax(dim=1) @ self.vectors + options.OWN_LOOK * self.centred(own)
            moved = self.vectors[name].lerp(meaning.mean(dim=0).float(), options.IMPRINT_RATE)
            self.vectors[name] = F.normalize(moved, dim=0)

    def choose(self, regions: Evidence, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        """Choose each region's name by a weighted product of learned and zero-shot probabilities.

        Args:
            regions: the pooled features of R regions.
            embeddings: (R, C), the regions' SigLIP embeddings.

        Returns:
            The confidence (R,), and the name's index (R,). The confidence is 1 - (1 - p)(1 - q),
            where p and q are the name's learned and zero-shot probabilities.
        """
        learned = self(regions, embeddings).float().softmax(dim=1)
        zero_shot = self.zero_shot(embeddings)
        area = regions.appearance.sides.prod(dim=1, keepdim=True).clamp(max=1)
        floor = self.options.FLOOR * area**2
        joint = (learned + floor).log() + self.zero_shot_weight * area.sqrt() * zero_shot
        best = joint.argmax(dim=1, keepdim=True)
        both_wrong = (1 - learned.gather(1, best)) * (1 - zero_shot.softmax(dim=1).gather(1, best))
        return 1 - both_wrong.squeeze(1), best.squeeze(1)

    def probabilities(self, regions: Evidence, embeddings: Tensor) -> Tensor:
        """Return a weighted mean of the learned and the zero-shot probabilities.

        Args:
            regions: the pooled features of R regions. Their areas set the weights, by
                `zero_shot_share`.
            embeddings: (R, C), the regions' SigLIP embeddings.

        Returns:
            The probabilities (R, names).
        """
        learned = self(regions, embeddings).float().softmax(dim=1)
        share = self.zero_shot_share(
            regions.appearance.sides.prod(dim=1, keepdim=True).clamp(max=1)
        )
        return (1 - share) * learned + share * self.zero_shot(embeddings).softmax(dim=1)

    def best_names(self, probabilities: Tensor) -> tuple[Tensor, Tensor]:
        """Choose each region's most probable kind, and the most probable name of that kind.

        Without kinds, "handbag" could beat a person whose probability is split between "man" and
        "woman". If neither of those is clear, that person is "a person": see DECODER.PRESUMING.

        Args:
            probabilities: (R, names).

        Returns:
            The kind's total probability (R,), and the name's index (R,).
        """
        kinds = self.kind_of_name.expand_as(probabilities)
        totals = torch.zeros_like(probabilities).scatter_add(1, kinds, probabilities)
        certainty, kind = totals.max(dim=1)
        own, name = (probabilities * (kinds == kind[:, None])).max(dim=1)
        presumed = (probabilities * self.is_presuming).sum(dim=1)
        is_guess = own < self.presuming_share * self.is_presuming[name] * presumed
        return certainty.clamp(max=1), torch.where(is_guess, kind, name)

    def with_roles(self, names: Tensor, embeddings: Tensor, areas: Tensor) -> Tensor:
        """Replace each name (R,) with a role of its kind, such as "skier", if SigLIP is sure of it.

        The learned classifier rarely says a role, since its labels call a skier "a man". `areas`
        (R,) are the regions' shares of their images. A small one only looks like its surroundings.
        """
        is_other_kind = self.kind_of_name != self.kind_of_name[names][:, None]
        logits = self.zero_shot(embeddings).masked_fill(is_other_kind, -torch.inf)
        share, role = (logits.softmax(dim=1) * self.is_role).max(dim=1)
        return torch.where((share > self.role_share) & (areas > self.role_area), role, names)

    def zero_shot_share(self, area: Tensor) -> Tensor:
        """Return the zero-shot weight, given each region's fraction (R, 1) of the image area."""
        return area / 2

    def zero_shot(self, embeddings: Tensor) -> Tensor:
        """Return SigLIP's zero-shot logits (R, names) for region or image embeddings (R, C)."""
        return _logits(embeddings - self.centre / 2, self.vectors)

    def doubts(self, regions: Evidence, embeddings: Tensor) -> Tensor:
        """Compute the penalty for mentioning each name in a caption, to discourage absent objects.

        A name costs nothing if it is among the IN_VIEW best zero-shot names of the region or of the
        whole image. Otherwise it costs DOUBT times the smaller of its two logit gaps to those.

        Args:
            regions: the pooled features of R regions.
            embeddings: (R, C), the regions' SigLIP embeddings.

        Returns:
            The penalties (R, names), to subtract from log-probabilities.
        """
        logits = torch.stack([self.zero_shot(e) for e in (embeddings, regions.appearance.picture)])
        bar = logits.topk(min(self.options.IN_VIEW, len(self.vectors))).values[..., -1:]
        return self.options.DOUBT * (bar - logits).clamp(min=0).amin(dim=0)

    def fit(self, embeddings: Tensor, texts: Tensor) -> Tensor:
        """Compare regions with texts, relative to the mean class name.

        Args:
            embeddings: (R, C), the regions' SigLIP embeddings.
            texts: (T, C), the texts' SigLIP embeddings.

        Returns:
            SigLIP's logits (R, T), minus each region's mean logit over all names.
        """
        return _logits(embeddings, texts - self.vectors.mean(dim=0))

    def rivals(self, embeddings: Tensor) -> Tensor:
        """Return the log-sum-exp (R, 1) of `fit` over all names, for region embeddings (R, C)."""
        return self.fit(embeddings, self.vectors).logsumexp(dim=1, keepdim=True)

    def _fill(self, table: Tensor, embed: Callable[[list[str], torch.device], Tensor]) -> None:
        """Replace each row of zeros in `table` (names, ...) with its name's embedding."""
        if rows := table.any(dim=1).logical_not().nonzero().squeeze(1).tolist():
            table[rows] = embed(
                [f"a {self.lexicon.names.names[row]}" for row in rows], table.device
            )

    def _directions(self) -> Tensor:
        return F.normalize(self.vectors - self.vectors.mean(dim=0))


def _logits(embeddings: Tensor, texts: Tensor) -> Tensor:
    """Return SigLIP's logits (R, T) in float32, since bfloat16 would round them to 0.1."""
    with torch.autocast(embeddings.device.type, enabled=False):
        return linear(LOGIT_SCALE * embeddings.float(), texts.float())
