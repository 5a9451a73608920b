"""The last stages of cocg, in which it learns from the general model's answers on proposals.

Labels are a noisy lesson, for which cocg's share of the photos is too small. The general model has
learned from all of them, and has an answer for every proposal.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import cast

import torch
from detectron2.config import CfgNode
from torch.nn import functional as F
from tqdm import tqdm

from densecap_d2.data.index import open_index
from densecap_d2.data.objects import NO_OBJECTS, objects_file, read_objects
from densecap_d2.data.source import find_source
from densecap_d2.inference.runner import Sample
from densecap_d2.inference.sources import to_picture
from densecap_d2.modeling import DenseCapRCNN
from densecap_d2.modeling.backbones.feature_cache import FeatureCache
from densecap_d2.modeling.decoders import RegionCodes
from densecap_d2.modeling.decoders.lstm.cell import GuidedLSTM
from densecap_d2.modeling.extras.namer import Namer
from densecap_d2.modeling.extras.naming import NamingDecoder
from densecap_d2.modeling.layers import Linear
from densecap_d2.structures import Regions

PROPOSALS = 32  # Of a photo's best.
STEPS, BATCH, RATE = 3000, 96, 0.002
RIDGE = 0.1


def with_objects(file: Path, pictures: Path) -> Iterator[tuple[str, Regions]]:
    """The photos of a labelled file, each with the objects that training has detected."""
    index = open_index(find_source(file, pictures))
    objects = read_objects(objects_file(index.source.root))
    return ((path, objects.get(image.id, NO_OBJECTS)) for image, path in index.with_pictures())


@torch.no_grad()
def caption_proposals(
    cfg: CfgNode, model: DenseCapRCNN, general: DenseCapRCNN, photos: Iterable[tuple[str, Regions]]
) -> tuple[RegionCodes, list[str]]:
    """The best proposals of all photos, and the model's captions for them.

    Their extras have the general model's answers: "general_offsets" and "general_context".
    """
    head, teacher, trunk = model.roi_heads, general.roi_heads, model.trunk
    cache = FeatureCache(trunk, Path(cfg.SOLVER.FEATURE_CACHE), trunk.size_divisibility)
    trunk.train().forward = cache  # It serves only in training.
    parts, captions = [], []
    for path, objects in tqdm(photos, "Captioning proposals", unit=" photos"):
        inputs = [Sample(cfg, to_picture(path), objects=objects).input]
        images = model.preprocess_image(inputs)
        features = model.backbone(images.tensor)
        (proposals,), _ = model.proposal_generator(images, features)
        boxes = [proposals.proposal_boxes]
        encoded = head.encode(features, images.image_sizes, boxes, model.context_objects(inputs))
        best = head.score(encoded).argsort()[-PROPOSALS:]
        regions = head.with_context(encoded, best)
        # The two models have one backbone.
        taught = teacher.encode(features, images.image_sizes, [boxes[0][best]], None)
        regions.extras.update(
            embedding=head.decoder.siglip.embed_regions(regions.extras.pop("pooled")),
            general_offsets=teacher.decoder.offsets_before_words(regions.fc7),
            general_context=teacher.with_context(taught).context,
        )
        parts.append(regions)
        captions += head.decoder.generate(regions, head.options)[0]
    fc7, code, context, extras = zip(*parts, strict=True)
    joined = {name: torch.cat([each[name] for each in extras]) for name in extras[0]}
    return RegionCodes(torch.cat(fc7), torch.cat(code), torch.cat(context), joined), captions


def relocate(decoder: NamingDecoder, regions: RegionCodes, captions: list[str]) -> None:
    """Train the location LSTM alone to move boxes as the general model does."""
    offsets = regions.extras["general_offsets"]
    lstm = cast(GuidedLSTM, decoder.lstms["location"])
    lstm.open_forget_gates()  # It must keep the region in mind until the last word.
    parameters = [p for p in (*lstm.parameters(), *decoder.locator.parameters()) if p.requires_grad]
    decoder.requires_grad_(False)
    for parameter in parameters:
        parameter.requires_grad_()

    torch.manual_seed(0)
    optimizer = torch.optim.AdamW(parameters, RATE, weight_decay=0.01, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, RATE, STEPS, pct_start=0.05)
    lstm.train()  # Or cuDNN gives no gradients.
    for rows in tqdm(torch.randint(len(captions), (STEPS, BATCH)), "Relocating", unit=" steps"):
        found = decoder.offsets_for(regions.select(rows), [captions[row] for row in rows])
        optimizer.zero_grad()
        F.smooth_l1_loss(found, offsets[rows], beta=0.1).backward()
        optimizer.step()
        schedule.step()
    lstm.eval()


@torch.no_grad()
def adapt_namer(namer: Namer, regions: RegionCodes) -> None:
    """The namer knows the general model's context, and names worse when given the objects' instead.

    Least squares estimates that context from the region's code and its object context. The
    estimate is linear, so it folds into the namer's first layer.
    """
    known = F.pad(torch.cat([regions.code, regions.context], dim=1), (0, 1), value=1).double()
    wanted = regions.extras["general_context"].double()
    ridge = RIDGE * len(known) * torch.eye(known.shape[1], device=known.device)
    estimate = torch.linalg.solve(known.T @ known + ridge, known.T @ wanted).float()

    layer, dim = cast(Linear, namer.hidden[1]), regions.code.shape[1]
    of_code, of_context, _of_shape = layer.weight[:, -3 * dim :].split(dim, dim=1)
    from_code, from_context, constant = (of_context @ estimate.T).split(dim, dim=1)
    of_code.add_(from_code)
    of_context.copy_(from_context)
    layer.bias.add_(constant[:, 0])
