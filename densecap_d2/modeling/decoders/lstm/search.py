"""Greedy decoding, beam search, and the scoring of a given phrase."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ....structures import END
from ..base import RegionCodes
from .network import LSTMNetwork
from .steering import Steering

# The number of steps between checks for finished captions. On a GPU a check synchronises with the
# host, which costs more than decoding a few finished rows.
CHECK_EVERY = {"cpu": 1, "cuda": 4}
RIVALS = 128  # The number of most frequent tokens in the first pass of `phrase_scores`.


class Decoded(NamedTuple):
    tokens: Tensor  # (R, max_tokens), padded with the end token
    log_probs: Tensor  # (R,): summed over the caption and its end token, without `end_penalty`
    offsets: Tensor  # (R, 4), from the step that gave the last token


def greedy_search(
    decoder: LSTMNetwork,
    regions: RegionCodes,
    max_tokens: int,
    end_penalty: float = 0.0,
    steering: Steering | None = None,
) -> Decoded:
    """Take the most probable token at each step. Finished captions are dropped from the batch.

    Args:
        decoder: the network to run.
        regions: the R encoded regions.
        max_tokens: the most tokens in a caption, including the end token.
        end_penalty: subtracted from the end token's log-probability when choosing a token.
        steering: influences the choice of each token.

    Returns:
        The tokens (R, max_tokens), log-probabilities (R,) and box offsets (R, 4).
    """
    states = decoder.start(regions, steering=steering)
    last_hidden = {name: hidden.clone() for name, hidden in states.hidden.items()}
    rows = torch.arange(regions.code.shape[0], device=regions.code.device)
    tokens = rows.new_full((rows.shape[0], max_tokens), END)
    log_probs = torch.zeros_like(rows, dtype=torch.float)
    previous, running = torch.full_like(rows, END), torch.ones_like(rows, dtype=torch.bool)
    tracing = torch.jit.is_tracing()  # For ONNX export. Its trace must hold for any picture.
    for step in range(max_tokens):
        if len(rows) == 0:
            break
        states, word_log_probs = decoder.step(states, previous)
        word_log_probs[:, END] -= end_penalty
        log_prob, previous = word_log_probs.max(dim=1)
        tokens[rows, step] = previous.where(running, END)
        log_probs[rows] += log_prob.where(running, 0)
        for name, hidden in states.hidden.items():
            last_hidden[name][rows] = hidden.where(running[:, None], last_hidden[name][rows])
        running = running & (previous != END)
        if (step + 1) % CHECK_EVERY.get(rows.device.type, 1) == 0:
            # A trace keeps two rows to the end: the tracer would take a single row for a scalar.
            keep = (running | (rows < 2) if tracing else running).nonzero().squeeze(1)
            if len(keep) < len(rows) or tracing:
                rows, previous, running = rows[keep], previous[keep], running[keep]
                states = states.select(keep)
    log_probs += end_penalty * (tokens[:, -1] == END)
    return Decoded(tokens, log_probs, decoder.locator(regions, last_hidden))


def beam_search(
    decoder: LSTMNetwork,
    regions: RegionCodes,
    max_tokens: int,
    beams: int,
    end_penalty: float = 0.0,
    steering: Steering | None = None,
) -> Decoded:
    """Find each region's most probable caption by beam search.

    Args:
        decoder: the network to run.
        regions: the R encoded regions.
        max_tokens: the most tokens in a caption, including the end token.
        beams: the number of partial captions to keep for each region.
        end_penalty: subtracted from the end token's log-probability when ranking the beams.
        steering: influences the choice of each token.

    Returns:
        The best beam's tokens (R, max_tokens), log-probabilities (R,) and box offsets (R, 4).
    """
    count, device = len(regions.code), regions.code.device
    first_beam = torch.arange(count, device=device)[:, None] * beams
    states = decoder.start(regions, decoder.entry.lstms, steering)
    states = states.select(torch.arange(count, device=device).repeat_interleave(beams))
    tokens = torch.full((count * beams, max_tokens + 1), END, device=device)  # Column 0: start.
    totals = torch.full((count, beams), -torch.inf, device=device)
    totals[:, 0] = 0
    ended = torch.zeros(count * beams, dtype=torch.bool, device=device)
    for step in range(max_tokens):
        if ended[::beams].all():  # The best beams have ended, and the others can only fall.
            break
        states, log_probs = decoder.step(states, tokens[:, step])
        log_probs[:, END] -= end_penalty
        log_probs = log_probs.masked_fill(ended[:, None], -torch.inf)
        log_probs[:, END].masked_fill_(ended, 0)
        size = log_probs.shape[1]
        totals, best = (totals.view(-1, 1) + log_probs).view(count, beams * size).topk(beams)
        parents = (first_beam + best // size).flatten()
        states, tokens = states.select(parents), tokens[parents]
        tokens[:, step + 1] = (best % size).flatten()
        ended = tokens[:, step + 1] == END
    tokens = tokens[::beams, 1:]
    # The box offsets come from a second pass over the best beam, without its final token.
    read = [row[: row.index(END) if END in row else -1] for row in tokens.tolist()]
    log_probs = totals[:, 0] + end_penalty * (tokens[:, -1] == END)
    return Decoded(tokens, log_probs, decoder(regions, read).offsets)


def phrase_scores(
    decoder: LSTMNetwork, regions: RegionCodes, phrase: Sequence[int], floor: Tensor
) -> Tensor:
    """Compute the log-probability of one phrase as the caption of each region.

    A cheap first pass takes the softmax over only the most frequent words and the phrase's own,
    which gives an upper bound. Regions whose bound is below their floor skip the exact pass.

    Args:
        decoder: the network to run.
        regions: the R encoded regions.
        phrase: token ids, without the start and end tokens.
        floor: (R,), the lowest log-probability of interest for each region.

    Returns:
        The log-probabilities (R,), with -inf for those below their floor.
    """
    vocabulary = range(len(decoder.vocabulary))
    few = sorted({*vocabulary[:RIVALS], *phrase})
    if floor.isfinite().any() and len(few) < len(vocabulary):
        bounds = _read_phrase(decoder, regions, phrase, floor, few)
        floor = floor.masked_fill(bounds < floor, torch.inf)
    return _read_phrase(decoder, regions, phrase, floor)


def _read_phrase(
    decoder: LSTMNetwork,
    regions: RegionCodes,
    phrase: Sequence[int],
    floor: Tensor,
    among: list[int] | None = None,
) -> Tensor:
    """Sum the words' log-probabilities, and drop a region once it falls under its floor."""
    scores = torch.zeros_like(floor, dtype=torch.float)
    rows = (scores >= floor).nonzero().squeeze(1)
    states = decoder.start(regions.select(rows), decoder.entry.lstms)
    for previous, token in zip([END, *phrase], [*phrase, END], strict=True):
        states, log_probs = decoder.step(states, torch.full_like(rows, previous), among)
        scores[rows] += log_probs[:, among.index(token) if among else token]
        keep = (scores[rows] >= floor[rows]).nonzero().squeeze(1)
        if len(keep) < len(rows):
            rows, states = rows[keep], states.select(keep)
    return scores.masked_fill(scores < floor, -torch.inf)
