"""Running a language model on many sequences, so that each shared prefix is computed once."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

_ROOT = -1


class PrefixTree:
    """Holds the keys and values of every sequence so far, as a tree with one token in each node.

    The network sees the nodes as one long sequence, in which each attends only to its ancestors. So
    there is no padding, and all the questions about a region share that region's tokens.
    """

    def __init__(self, decoder: Any, head: Any) -> None:
        """`decoder` is a `transformers` text model, and `head` maps its states to logits."""
        self._decoder, self._head, self._cache = decoder, head, None
        self._words: Tensor = decoder.get_input_embeddings().weight
        self._added: list[Tensor] = []
        self._nodes: dict[tuple[int, int], int] = {}  # Maps a parent and a token to their node.
        self._paths: list[list[int]] = []  # Each node's ancestors, and then the node itself.
        self._states = self._words[:0]

    def add_tokens(self, embeddings: Tensor) -> list[int]:
        """Return N new token ids, which stand for these input embeddings (N, width)."""
        first = len(self._words) + len(self._added)
        self._added += list(embeddings)
        return list(range(first, first + len(embeddings)))

    def next_logits(self, sequences: Sequence[Sequence[int]]) -> Tensor:
        """Return the logits (len(sequences), tokens) of the token that follows each sequence."""
        new: list[int] = []
        ends = [self._insert(sequence, new) for sequence in sequences]
        if new:
            self._states = torch.cat([self._states, self._run(new)])
        return self._head(self._states[ends]).float()

    def _insert(self, sequence: Sequence[int], new: list[int]) -> int:
        """Return the sequence's last node. The tokens of the nodes that it adds go into `new`."""
        node = _ROOT
        for token in sequence:
            if (node, token) not in self._nodes:
                self._nodes[node, token] = child = len(self._paths)
                self._paths.append([*(() if node == _ROOT else self._paths[node]), child])
                new.append(token)
            node = self._nodes[node, token]
        return node

    def _run(self, tokens: list[int]) -> Tensor:
        """Return the last layer's states (len(tokens), width) of the newest nodes."""
        words, paths = self._words, self._paths[-len(tokens) :]
        inputs = [words[t] if t < len(words) else self._added[t - len(words)] for t in tokens]
        mask = torch.full((len(paths), len(self._paths)), -torch.inf)
        for row, path in zip(mask, paths, strict=True):
            row[path] = 0
        output = self._decoder(
            inputs_embeds=torch.stack(inputs)[None],
            attention_mask=mask.to(words)[None, None],
            position_ids=torch.tensor([[len(path) - 1 for path in paths]], device=words.device),
            past_key_values=self._cache,
            use_cache=True,
        )
        self._cache = output.past_key_values
        return output.last_hidden_state[0]
