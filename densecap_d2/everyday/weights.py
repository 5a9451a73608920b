"""Fitting another model's weights, or an older file's, to an `EverydayRCNN`."""

from typing import Any

import torch

from ..checkpoint.model_file import State, unpack_json
from ..checkpoint.warm_start import adopt_decoder
from ..errors import DenseCapError
from ..settings.migration import to_everyday_key, upgrade_state
from ..structures import Names
from .lexicon import NAME, OTHER

_LSTM, _NAMER = "describer.lstm", "finder.namer"
# The namer's tensors that have a row for each name, and the LSTM's that have one for each token.
_PER_NAME = ("vectors", "prior", "queries", "score_bias")
_PER_TOKEN = ("embedding.weight", "classifier.weight", "classifier.bias")


def adopt(model: Any, old: State) -> State:
    """Adapt the weights of any dense-captioning model to this one's words and names.

    Names in both lists keep their rows, and new names get rows of zeros. If the old vocabulary
    lacks <other>, that token gets a copy of the weights of <name>.
    """
    old = {to_everyday_key(key): value for key, value in old.items()}
    adopted, lexicon = adopt_decoder(model, _LSTM, old), model.describer.lexicon
    centre = old.get(f"{_NAMER}.centre")
    if centre is None or centre.shape != model.finder.namer.centre.shape:
        return adopted
    stored, ids = unpack_json(old[f"{_LSTM}.words"]), lexicon.vocabulary.ids
    old_names = Names(stored["names"])
    rows = torch.tensor([old_names.ids.get(name, -1) for name in lexicon.names.names])
    for key in old.keys() & {f"{_NAMER}.{name}" for name in _PER_NAME}:
        adopted[key] = torch.cat([old[key], torch.zeros_like(old[key][:1])])[rows]
    if OTHER in ids and OTHER not in stored["words"]:
        for weight in (adopted[f"{_LSTM}.{name}"] for name in _PER_TOKEN):
            if len(weight) == len(ids):
                weight[ids[OTHER]] = weight[ids[NAME]]
    return adopted


def prepare_to_load(model: Any, state: State, prefix: str) -> None:
    """Rename the keys of format 1 in place, and raise if the weights have another vocabulary.

    Detectron2's checkpointer hands a file's tensors to the model as they were stored.
    """
    stored = {
        key.removeprefix(prefix): state.pop(key) for key in list(state) if key.startswith(prefix)
    }
    own = model.state_dict()
    for key, value in upgrade_state(stored).items():
        # That checkpointer skips tensors of another shape only under the keys that it knows.
        if key in stored or own.get(key, value).shape == value.shape:
            state[prefix + key] = value
    words = own[f"{_LSTM}.words"]
    loaded = state.get(f"{prefix}{_LSTM}.words", words)
    if loaded.shape == words.shape and not loaded.to(words).equal(words):
        raise DenseCapError(
            "These weights have another vocabulary than the model. Set MODEL.WEIGHTS to their "
            "file before building it."
        )
