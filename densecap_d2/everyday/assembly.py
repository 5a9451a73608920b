"""Choosing and building a model's finder, describers and retriever from its config."""

from typing import NamedTuple

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROIHeads

from ..checkpoint import ModelFile
from ..errors import DenseCapError
from ..modeling.layers import draw_normal
from ..modeling.options import Options
from ..modeling.roi_heads.targets import Targets, sampling_options
from ..settings.usage import note_idle
from ..structures import Corpus
from . import lexicon
from .describers.language_model import LanguageModelDescriber
from .describers.lstm import LSTMDescriber
from .describers.mentions import FreeMentions, ObjectMentions
from .finder.general import SiglipFinder
from .finder.grounded import GroundedFinder
from .finder.grounded_namer import GroundedNamer
from .retriever.grounded import GroundedThingScorer
from .retriever.retriever import Retriever
from .retriever.siglip import ThingScorer
from .rewording import Rewording


class Design(NamedTuple):
    """The classes of one model's parts."""

    finder: type[SiglipFinder | GroundedFinder]
    mentions: type[FreeMentions | ObjectMentions]
    things: type[ThingScorer]
    language_model: type[LanguageModelDescriber] | None = None


_GROUNDED = Design(GroundedFinder, ObjectMentions, GroundedThingScorer)
# The design for each value of MODEL.DENSECAP.DECODER.NAME.
DESIGNS = {
    "NamingDecoder": Design(SiglipFinder, FreeMentions, ThingScorer),
    "GroundedDecoder": _GROUNDED,
    "LanguageModelDecoder": _GROUNDED._replace(language_model=LanguageModelDescriber),
}


def design_of(cfg: CfgNode) -> Design:
    if (name := cfg.MODEL.DENSECAP.DECODER.NAME) not in DESIGNS:
        raise DenseCapError(
            f"MODEL.DENSECAP.DECODER.NAME is {name!r}, and EverydayRCNN takes one of "
            f"{', '.join(DESIGNS)}. For another decoder, build on DenseCapRCNN."
        )
    return DESIGNS[name]


def learn_vocabulary(cfg: CfgNode, corpus: Corpus) -> dict:
    return lexicon.learn_vocabulary(cfg, corpus, design_of(cfg).mentions.slots)


def assemble(cfg: CfgNode, shapes: dict[str, ShapeSpec], vocabulary: dict | None) -> dict:
    """Build the parts of `EverydayRCNN` with this vocabulary, MODEL.WEIGHTS's, or an empty one."""
    design, options = design_of(cfg), cfg.MODEL.DENSECAP
    vocabulary = vocabulary or ModelFile.named_by(cfg).vocabulary_for(options.DECODER.NAME)
    words = lexicon.Lexicon(vocabulary or learn_vocabulary(cfg, Corpus()), options.DECODER.KINDS)
    finder = design.finder(cfg, shapes, words)
    namer = finder.namer
    describer = LSTMDescriber(cfg, words, namer.directions, namer.siglip, design.mentions)

    is_grounded, uses_objects = design.finder is GroundedFinder, describer.context.uses_objects
    if is_grounded != options.DETECTOR.OPEN_VOCABULARY or (is_grounded and not uses_objects):
        raise DenseCapError(
            "GroundedDecoder needs an open-vocabulary detector and a context of objects, and "
            "such a detector needs GroundedDecoder. Start from the config cocg_siglip."
        )
    if not (uses_objects or finder.detector.proposals):
        note_idle(cfg, "MODEL.DENSECAP.DETECTOR.*", "on this model, which reads no objects")
    if (std := options.INIT_STD) > 0:
        for part in (finder.scorer, namer, describer):
            draw_normal(part, std)
        finder.encoder.initialise(std)
        describer.lstm.initialise(std)
    rewording = None
    if design.language_model and isinstance(namer, GroundedNamer):
        wording = design.language_model(options.LANGUAGE_MODEL, words)
        rewording = Rewording(wording, namer, options.TILES)
    return {
        "finder": finder,
        "describer": describer,
        "retriever": Retriever(design.things(namer, options.SEARCH)),
        "rewording": rewording,
        "sampler": ROIHeads(cfg, **sampling_options(cfg)),
        "targets": Targets.from_config(cfg),
        "options": Options.from_config(cfg),
    }


def refuse_language_model(cfg: CfgNode, command: str, instead: str) -> None:
    """Raise if a pretrained language model writes the config's captions.

    The error says that `command` does not support such a model, and ends with the advice `instead`.
    """
    name = cfg.MODEL.DENSECAP.DECODER.NAME
    if name in DESIGNS and DESIGNS[name].language_model:
        raise DenseCapError(
            f"`{command}` does not take the detailed model, or any other with {name}: a pretrained "
            f"language model writes its captions. {instead}"
        )


def refuse_untrainable(cfg: CfgNode) -> None:
    """Raise if the config's model cannot be trained, and name the config to train instead."""
    refuse_language_model(cfg, "train", "Train the config cocg_siglip, whose regions it words.")
