"""The last stage: the namer alone, on the labelled boxes.

In joint training it sees a few photos' boxes at a time, and people's classes count no more than
the teacher's guesses. With all else frozen, many passes in a random order take only minutes.
"""

from collections.abc import Iterable
from pathlib import Path

import torch
from detectron2.config import CfgNode
from torch import Tensor
from torch.nn import functional as F
from tqdm import tqdm

from densecap_d2.inference.runner import Sample
from densecap_d2.inference.sources import to_picture
from densecap_d2.modeling import DenseCapRCNN
from densecap_d2.modeling.decoders import RegionCodes
from densecap_d2.modeling.decoders.naming.namer import Namer
from densecap_d2.modeling.extras import Extras
from densecap_d2.structures import Regions

STEPS, BATCH, RATE = 1200, 256, 0.002
# How much likelier a box is to be drawn if people named it, and not the teacher. So the model
# leans to COCO's names: a monitor is "a tv".
WEIGHTS = {"coco": 36.0, "ade20k": 3.0, "flickr": 3.0}

# A picture's path, its regions, and for each whether people named it.
Marked = Iterable[tuple[str, Regions, list[bool]]]
Columns = dict[str, Tensor]  # With a row for each box.


@torch.no_grad()
def encode_boxes(cfg: CfgNode, model: DenseCapRCNN, photos: Marked) -> Columns:
    """Encode what the namer reads of each box, with its "name" and if that is "by_people"."""
    head, decoder, rows = model.roi_heads, model.roi_heads.decoder, []
    model.use_feature_cache(Path(cfg.SOLVER.FEATURE_CACHE))
    model.trunk.train()  # Its cache serves only in training.
    for path, regions, by_people in tqdm(photos, "Encoding boxes", unit=" photos"):
        sample = Sample(cfg, to_picture(path))
        images, features, *_ = model.propose([sample.input], with_proposals=False)
        boxes = sample.to_model(regions.boxes).to(model.device)
        codes = head.with_context(head.encode(features, images.image_sizes, [boxes], None))
        names = [decoder.names.ids[decoder.subject_of(text)] for text in regions.phrases]
        rows.append(
            {
                "code": codes.code.half(),
                "context": codes.context.half(),
                "embedding": decoder.siglip.embed_regions(codes.extras.pooled).half(),
                "early": codes.extras.early.half(),
                "sides": codes.extras.sides,
                "name": codes.code.new_tensor(names, dtype=torch.long),
                "by_people": torch.tensor(by_people, dtype=torch.bool),
            }
        )
    return {key: values.cpu() for key, values in _joined(rows).items()}


def refit(namer: Namer, sources: dict[str, Columns]) -> None:
    weights = torch.cat([torch.where(c["by_people"], WEIGHTS[s], 1) for s, c in sources.items()])
    columns = {k: v.to(namer.prior.device) for k, v in _joined(list(sources.values())).items()}
    torch.manual_seed(0)
    draws = torch.multinomial(weights, STEPS * BATCH, replacement=True).split(BATCH)
    optimizer = torch.optim.AdamW(namer.parameters(), RATE, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, RATE, STEPS, pct_start=0.05)
    namer.hidden.train()  # For its dropout. The running mean stays as the LSTM knows it.
    for rows in tqdm(draws, "Refitting the namer", unit=" steps"):
        batch = {key: values[rows].float() for key, values in columns.items()}
        extras = Extras(early=batch["early"], sides=batch["sides"])
        regions = RegionCodes(batch["code"][:, :0], batch["code"], batch["context"], extras)
        optimizer.zero_grad()
        F.cross_entropy(namer(regions, batch["embedding"]), columns["name"][rows]).backward()
        optimizer.step()
        schedule.step()
    namer.eval()


def _joined(parts: list[Columns]) -> Columns:
    return {key: torch.cat([part[key] for part in parts]) for key in parts[0]}
