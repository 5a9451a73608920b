"""Finding each region's caption."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..structures import END
from .decoder import Decoder, hidden_of
from .entry import RegionCodes


class Decoded(NamedTuple):
    tokens: Tensor  # (R, max_tokens), padded with the end token
    offsets: Tensor  # (R, 4), from the step that gave the last token


def greedy_search(decoder: Decoder, regions: RegionCodes, max_tokens: int) -> Decoded:
    """Take the likeliest word at each step. A caption leaves the batch when it ends."""
    states = decoder.start(regions)
    last_hidden = {name: torch.empty_like(hidden) for name, hidden in hidden_of(states).items()}
    rows = torch.arange(len(regions.code), device=regions.code.device)
    tokens = rows.new_full((len(rows), max_tokens), END)
    previous = torch.full_like(rows, END)
    for step in range(max_tokens):
        if len(rows) == 0:
            break
        states, logits = decoder.step(states, previous)
        tokens[rows, step] = previous = logits.argmax(dim=1)
        for name, hidden in hidden_of(states).items():
            last_hidden[name][rows] = hidden
        going_on = (previous != END).nonzero().squeeze(1)
        rows, previous = rows[going_on], previous[going_on]
        states = {name: state.select(going_on) for name, state in states.items()}
    return Decoded(tokens, decoder.locator(regions, last_hidden))
