"""Builds `cocg_vgg16` at full size, with random weights that give captions of realistic length."""

import torch
from detectron2.config import CfgNode
from detectron2.structures import Boxes
from torch import nn

from densecap_d2.modeling import DenseCapRCNN
from densecap_d2.modeling.decoders.lstm.search import greedy_search
from densecap_d2.modeling.roi_heads.head import Encoded
from densecap_d2.settings.reading import load_config
from densecap_d2.structures import END, Vocabulary

SIZE = 540, 720
WORDS = [f"w{i}" for i in range(9999)]  # With <end> and <unk>, there are 10,001 tokens.
MEAN_LENGTH, MAX_LENGTH = 5, 10


def paper_config(device: str, *overrides: object) -> CfgNode:
    options = ["MODEL.DEVICE", device, "MODEL.DENSECAP.MAX_TOKENS", MAX_LENGTH + 1, *overrides]
    return load_config("cocg_vgg16", list(map(str, options)))


def random_input(seed: int = 0) -> dict:
    """Make a model input with an image of random colour blocks and nine random object boxes."""
    random = torch.Generator().manual_seed(seed)
    image = nn.functional.interpolate(255 * torch.rand(1, 3, 9, 12, generator=random), SIZE)
    corners = torch.rand(9, 2, 2, generator=random).sort(dim=1).values * torch.tensor(SIZE[::-1])
    return {"image": image[0].byte(), "objects": Boxes(corners.flatten(1))}


def scattered_boxes(count: int) -> Boxes:
    """Sample random boxes anywhere in the image, with sides of 32 to 320 pixels."""
    random = torch.Generator().manual_seed(0)
    sides = 32 * 10 ** torch.rand(count, 2, generator=random)
    corners = torch.rand(count, 2, generator=random) * (torch.tensor(SIZE[::-1]) - sides)
    return Boxes(torch.cat([corners, corners + sides], dim=1))


def encode(model: DenseCapRCNN, boxes: Boxes | None = None) -> tuple[Boxes, Encoded]:
    """Encode `boxes` on a random image, or by default the model's proposals for that image."""
    _, features, proposals, objects, *_ = model.propose([random_input()], with_proposals=not boxes)
    boxes = (boxes or proposals[0].proposal_boxes).to(model.device)
    return boxes, model.roi_heads.encode(features, [SIZE], [boxes], objects)


@torch.no_grad()
def paper_model(device: str) -> DenseCapRCNN:
    torch.manual_seed(0)
    cfg = paper_config(device, "MODEL.PIXEL_STD", [64.0] * 3, "MODEL.DENSECAP.INIT_STD", 0.0)
    model = DenseCapRCNN(cfg, vocabulary=Vocabulary(WORDS)).to(device).eval()
    model.load_state_dict(model.state_dict())  # The model refuses to run on unloaded weights.
    head, decoder = model.roi_heads, model.roi_heads.decoder

    # Give the codes mean 0 and variance 1 over the regions, so that their captions differ.
    codes = encode(model)[1].codes
    head.encoder.fc8.bias.sub_(codes.mean(dim=0)).div_(codes.std(dim=0))
    head.encoder.fc8.weight.div_(codes.std(dim=0)[:, None])
    regions = head.with_context(encode(model, scattered_boxes(300))[1])
    decoder.classifier.weight.normal_(std=0.7)

    # Make one unit of the caption LSTM count the steps and raise the end token's logit with each.
    # Then bisect the end token's bias until the captions average MEAN_LENGTH words.
    lstm, dim = decoder.lstms["caption"].lstm, cfg.MODEL.DENSECAP.DIM
    lstm.weight_ih_l0[::dim], lstm.weight_hh_l0[::dim] = 0, 0
    lstm.bias_ih_l0[::dim] = torch.tensor([9, 9, 0.04, 9])
    decoder.classifier.weight[:, 0], decoder.classifier.weight[END, 0] = 0, 30
    low, high = -30.0, 10.0
    for _ in range(12):
        decoder.classifier.bias[END] = middle = (low + high) / 2
        tokens = greedy_search(decoder, regions, MAX_LENGTH + 1).tokens
        too_long = (tokens != END).sum() / len(tokens) > MEAN_LENGTH
        low, high = (middle, high) if too_long else (low, middle)
    return model
