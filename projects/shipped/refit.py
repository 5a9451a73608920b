"""Retrains the general model's namer (its classifier of regions) alone, as the last stage.

In joint training, the namer sees only a few photos' boxes in a batch, and human labels weigh no
more than OWL-ViT's. With the rest of the model frozen, many shuffled passes over the labelled boxes
take only minutes.
"""

from collections.abc import Iterable
from pathlib import Path

import torch
from detectron2.config import CfgNode
from torch import Tensor
from torch.nn import functional as F
from tqdm import tqdm

from densecap_d2.everyday import EverydayRCNN
from densecap_d2.everyday.finder.namer import Namer
from densecap_d2.everyday.finder.pooling import Appearance, Evidence
from densecap_d2.inference.runner import Sample
from densecap_d2.inference.sources import to_picture
from densecap_d2.modeling.decoders import RegionCodes
from densecap_d2.structures import Regions

STEPS, BATCH, RATE = 1200, 256, 0.002
# For each source, how many times as often a box that people labelled is sampled as one that OWL-ViT
# labelled. The model therefore prefers COCO's names: it calls a monitor "a tv".
WEIGHTS = {"coco": 36.0, "ade20k": 3.0, "flickr": 3.0}

# Each item is a picture's path, its regions, and for each region whether people labelled it.
Marked = Iterable[tuple[str, Regions, list[bool]]]
Columns = dict[str, Tensor]  # Each tensor has a row for each box.


@torch.no_grad()
def encode_boxes(cfg: CfgNode, model: EverydayRCNN, photos: Marked) -> Columns:
    """Compute the namer's inputs for every labelled box.

    The result also has "name", the index of each box's true class name, and "by_people", whether
    people gave that label.
    """
    lexicon, rows = model.describer.lexicon, []
    model.use_feature_cache(Path(cfg.SOLVER.FEATURE_CACHE))
    model.trunk.train()  # The trunk uses the feature cache only in training mode.
    for path, regions, by_people in tqdm(photos, "Encoding boxes", unit=" photos"):
        sample = Sample(cfg, to_picture(path))
        inputs = model.propose([sample.input], with_proposals=False)
        encoded = model.encode(
            inputs, [sample.size], [sample.to_model(regions.boxes).to(model.device)]
        )
        codes, appearance, _ = encoded.found.evidence
        names = [lexicon.names.ids[lexicon.subject_of(text)] for text in regions.phrases]
        rows.append(
            {
                "code": codes.code.half(),
                "context": model.context(codes.code, encoded.image_index, encoded.scene).half(),
                "embedding": model.finder.embeddings(encoded.found).half(),
                "early": appearance.early.half(),
                "sides": appearance.sides,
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
    # Turn on dropout alone. The rest of the namer stays in eval mode, because the caption LSTM was
    # trained with the namer's current running mean.
    namer.hidden.train()
    for rows in tqdm(draws, "Refitting the namer", unit=" steps"):
        batch = {key: values[rows].float() for key, values in columns.items()}
        unused = batch["code"][:, :0]
        codes = RegionCodes(unused, batch["code"], batch["context"])
        regions = Evidence(codes, Appearance(unused, unused, batch["early"], batch["sides"]))
        optimizer.zero_grad()
        F.cross_entropy(namer(regions, batch["embedding"]), columns["name"][rows]).backward()
        optimizer.step()
        schedule.step()
    namer.eval()


def _joined(parts: list[Columns]) -> Columns:
    return {key: torch.cat([part[key] for part in parts]) for key in parts[0]}
