"""Choosing, among very many photos, the few whose regions are worth scoring against a phrase."""

import heapq
from collections.abc import Collection, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from ...structures import TOKENIZERS
from .phrases import first_thing
from .siglip import Retriever, embed_text


class Sketch(NamedTuple):
    """What is indexed of one photo."""

    vectors: dict[str, np.ndarray]  # One vector for each space. Only its direction counts.
    names: dict[int, float]  # How well the photo's best region fits each name that it may show.


class Sketches(Protocol):
    """Looks up photos, each of which is known by a number, by their sketches."""

    def with_name(self, name: int) -> dict[int, float]:
        """Return the value of this name in each sketch that has it."""

    def nearest(
        self, space: str, vector: np.ndarray, count: int, among: Collection[int]
    ) -> dict[int, float]:
        """Return the `count` photos of `among` that are closest to a vector, with their cosines."""


class Shortlist:
    """Sketches photos, and draws from the sketches the photos that may match a phrase."""

    def __init__(self, retriever: Retriever) -> None:
        self.retriever = retriever

    def sketch(self, candidates: Mapping[str, np.ndarray]) -> Sketch:
        """Sketch a photo, given the fields of its `Summary` and its regions' "scores"."""
        chances = candidates["scores"][:, None] * candidates["chances"]
        best = np.zeros(len(self.retriever.lexicon.names))
        np.maximum.at(best, candidates["names"], chances)
        names = {int(name): float(best[name]) for name in np.flatnonzero(best > 0.02)}
        wholes = candidates["embedding"][candidates.get("tile_starts", [0])]
        return Sketch({"picture": wholes.mean(axis=0, dtype=np.float32)}, names)

    def draw(self, sketches: Sketches, text: str, among: set[int], count: int) -> set[int]:
        """Return about `count` of the photos `among`."""
        namer = self.retriever.namer
        thing, _ = first_thing(TOKENIZERS["unicode"](text), namer.lexicon)
        named = {} if thing.name is None else sketches.with_name(thing.name)
        best = set(heapq.nlargest(count // 2, among.intersection(named), key=named.__getitem__))
        vector = embed_text(namer.siglip, text, namer.vectors.device).cpu().numpy()
        return best.union(sketches.nearest("picture", vector, count - len(best), among))
