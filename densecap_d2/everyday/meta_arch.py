"""The meta-architecture of `cocg`, `detailed` and `general`."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import ROIHeads
from detectron2.structures import Boxes, Instances
from torch import Tensor

from ..checkpoint.model_file import State
from ..modeling.base import CaptioningRCNN, HeadInputs, Inputs
from ..modeling.display import lengthened, select_regions
from ..modeling.fast_cpu.kernels import forget_derived
from ..modeling.options import Options
from ..modeling.records import select
from ..modeling.roi_heads.context import Scene, build_context
from ..modeling.roi_heads.prediction import Captioning
from ..modeling.roi_heads.scene import Sizes, build_scene, context_boxes, image_indices
from ..modeling.roi_heads.targets import Targets
from ..structures import Corpus
from .assembly import assemble, learn_vocabulary
from .describers.lstm import LSTMDescriber
from .finder.base import Finder, Found
from .finder.tiles import Tiler
from .lexicon import COLOURS
from .regions import Named, Objects
from .retriever.retriever import Retriever
from .retriever.shortlist import Shortlist
from .retriever.siglip import Summary
from .rewording import Rewording
from .tiling import encode_in_tiles, look_in_tiles
from .weights import adopt, prepare_to_load


class Encoded(NamedTuple):
    """The R boxes that the finder has scored in a batch, and the boxes that give them context."""

    found: Found
    image_index: Tensor  # (R,): the index of each box's image in the batch
    scene: Scene
    scene_boxes: list[Boxes]
    objects: Objects | None  # Each image's `scene_boxes` with their names, if the finder has any.
    inputs: HeadInputs  # Those of the batch, which for a long picture is its tiles.

    @property
    def codes(self) -> Tensor:
        return self.found.evidence.codes.code


class EverydayRCNN(CaptioningRCNN):
    """Finds and names the things in a photo, and then words a caption for each.

        proposals --finder--> scored, named boxes --describer--> captions --> NMS and filters
                                       |                                             |
                                   retriever <-- a phrase                    language model

    The last step is optional. It rewords only the regions that are shown, since it is slow.
    A long picture is proposed for and encoded in tiles. Every other step sees one picture.
    """

    box2box_transform = property(lambda self: self.targets.box2box_transform)
    encoder = property(lambda self: self.finder.encoder)
    scorer = property(lambda self: self.finder.scorer)
    context = property(lambda self: self.describer.context)
    uses_objects = property(lambda self: self.context.uses_objects)
    decoder = property(lambda self: self.describer)
    # Checkpoints list the optimiser's state in this order.
    decoding_modules = property(
        lambda self: [self.context, self.describer.lstm, self.finder.namer, self.describer]
    )
    searchable_type = Summary
    shortlist = property(lambda self: Shortlist(self.retriever))

    @torch.inference_mode(False)
    @configurable
    def __init__(
        self,
        *,
        tiler: Tiler,
        finder: Finder,
        describer: LSTMDescriber,
        retriever: Retriever,
        rewording: Rewording | None,
        sampler: ROIHeads,
        targets: Targets,
        options: Options,
        **shared: Any,
    ) -> None:
        """
        Args:
            tiler: cuts long pictures into tiles.
            finder: scores and names boxes.
            describer: captions named boxes, and moves them.
            retriever: scores stored boxes against a phrase.
            rewording: if given, it has a language model reword the describer's captions.
            sampler, targets: choose the proposals to train on, and tell what they should learn.
            options: the settings of evaluation.
            shared: the arguments of `CaptioningRCNN`.
        """
        super().__init__(roi_heads=None, detector=finder.detector, **shared)
        self.finder, self.describer, self.retriever = finder, describer, retriever
        self.tiler, self.rewording = tiler, rewording
        self.sampler, self.targets, self.options = sampler, targets, options
        self.register_load_state_dict_post_hook(forget_derived)

    @classmethod
    def build_head(cls, cfg: CfgNode, shapes: dict, vocabulary: Any) -> dict:
        return assemble(cfg, shapes, vocabulary) | {"tiler": Tiler.from_config(cfg)}

    @classmethod
    def learn_vocabulary(cls, cfg: CfgNode, corpus: Corpus) -> dict:
        return learn_vocabulary(cfg, corpus)

    @classmethod
    def reads_objects(cls, cfg: CfgNode) -> bool:
        return build_context(cfg).uses_objects

    def inference(
        self,
        batched_inputs: Inputs,
        detected_instances: list[Instances] | None = None,
        *more: Any,
        **named: Any,
    ) -> list:
        run = super().inference
        if not any(map(self.tiler.is_long, batched_inputs)):
            return run(batched_inputs, detected_instances, *more, **named)
        # A long picture's tiles are a batch of their own.
        given = detected_instances or []
        return [
            run([x], given[i : i + 1] or None, *more, **named)[0]
            for i, x in enumerate(batched_inputs)
        ]

    def look(self, batched_inputs: Inputs, with_proposals: bool = True) -> HeadInputs:
        if not any(map(self.tiler.is_long, batched_inputs)):
            return super().look(batched_inputs, with_proposals)
        (x,) = batched_inputs
        return look_in_tiles(self, x, with_proposals)

    def lengths(self, size: tuple[int, int]) -> float:
        return self.tiler.lengths(size)

    def predict(
        self, inputs: HeadInputs, given: list[Instances] | None, options: Options | None
    ) -> list[Instances]:
        if self.rewording and not options:
            options = self.rewording.default_options(
                self.options, self.display.options(self.options)
            )
        lengths = inputs.tiled.tiles.lengths if inputs.tiled else 1
        options = lengthened(options or self.options, lengths)
        if not self.rewording:
            return self._captioned(inputs, given, options)
        return self.rewording(self._captioned, inputs, given, options)

    def head_losses(self, inputs: HeadInputs, targets: list[Instances]) -> dict[str, Tensor]:
        proposals = self.sampler.label_and_sample_proposals(inputs.proposals, targets)
        encoded = self.encode(
            inputs, inputs.images.image_sizes, [p.proposal_boxes for p in proposals]
        )
        rows, texts, boxes = self.targets.of(proposals)
        named, losses = self.finder.learn_names(self._in_context(encoded, rows), texts)
        losses |= self.describer.losses(self._among_objects(named, encoded, rows), texts, boxes)
        return losses | self.finder.losses(encoded.found, proposals)

    def encode(self, inputs: HeadInputs, sizes: Sizes, boxes: list[Boxes]) -> Encoded:
        if inputs.tiled:
            return encode_in_tiles(self, inputs.tiled, boxes[0])
        scene_boxes = context_boxes(self.context, sizes, boxes, inputs.objects)
        found, scene_codes, objects = self.finder(inputs, sizes, boxes, scene_boxes)
        scene = build_scene(self.context, scene_codes, scene_boxes, sizes)
        return Encoded(found, image_indices(boxes), scene, scene_boxes, objects, inputs)

    def score(self, encoded: Encoded) -> Tensor:
        return encoded.found.scores

    def with_context(self, encoded: Encoded, rows: Tensor | slice = slice(None)) -> Named:
        return self._among_objects(self.finder.name(self._in_context(encoded, rows)), encoded, rows)

    def searchable(self, encoded: Encoded, rows: Tensor) -> Summary:
        found = self._in_context(encoded, rows)
        named = self._among_objects(self.finder.name(found), encoded, rows)
        colours, offsets = (
            self.describer.hint_logits(named, COLOURS),
            self.describer.bare_offsets(named),
        )
        things, image_index = self.retriever.things, encoded.image_index[rows]
        summary = things.summarise(found, self.finder.embeddings(found), colours, offsets)
        summary = things.add_scenes(summary, image_index, encoded.inputs.images)
        return things.add_contents(summary, found, image_index, encoded.inputs.detections)

    def shown(self, regions: Instances) -> Instances:
        if not self.rewording:
            return super().shown(regions)
        # The filters were applied before the captions were reworded, and only the limits are left.
        options = replace(self.display.options(self.options), distinct=None)
        options = lengthened(options, self.lengths(regions.image_size))
        return select_regions(regions, options, self.describer)

    def adopt(self, old: State) -> State:
        return adopt(self, old)

    def training_state(self) -> State:
        return self.finder.training_state()

    def load_training_state(self, state: State) -> None:
        self.finder.load_training_state(state)

    def train(self, mode: bool = True) -> "EverydayRCNN":
        forget_derived(self)
        return super().train(mode)

    def _captioned(
        self, inputs: HeadInputs, given: list[Instances] | None, options: Options
    ) -> list[Instances]:
        """Caption the given boxes or, if `given` is None, the best of the proposals."""
        sizes = inputs.images.image_sizes
        boxes = (
            [i.pred_boxes for i in given] if given else [p.proposal_boxes for p in inputs.proposals]
        )
        encoded = self.encode(inputs, sizes, boxes)
        found, inputs_of = encoded.found, partial(self.with_context, encoded)
        captioning = Captioning(
            sizes, boxes, found.scores, inputs_of, self.describer, self.box2box_transform, options
        )
        if given:
            return captioning.given_regions(given)
        offsets = self.describer.lstm.offsets_before_words(found.evidence.codes.fc7)
        return captioning.best_regions(None if offsets is None else found.freedom * offsets)

    def _in_context(self, encoded: Encoded, rows: Tensor | slice) -> Found:
        """Select some of the boxes that were found, and give their codes a context vector."""
        found = select(encoded.found, rows)
        codes = found.evidence.codes
        context = self.context(codes.code, encoded.image_index[rows], encoded.scene)
        return found._replace(
            evidence=found.evidence._replace(codes=codes._replace(context=context))
        )

    def _among_objects(self, named: Named, encoded: Encoded, rows: Tensor | slice) -> Named:
        return named._replace(objects=select(encoded.objects, encoded.image_index[rows]))

    def _load_from_state_dict(self, state: State, prefix: str, *more: Any) -> None:
        prepare_to_load(self, state, prefix)
        super()._load_from_state_dict(state, prefix, *more)
