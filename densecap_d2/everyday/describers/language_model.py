"""The describer of the `detailed` model, which words captions with a vision-language model."""

from collections.abc import Callable
from itertools import compress
from typing import NamedTuple

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import Instances
from PIL import Image
from torch import Tensor
from torchvision.ops import box_area
from torchvision.transforms.functional import pil_to_tensor

from ...structures import Captions
from ..geometry import containment
from ..hues import MEASURED, colour_shares
from ..language_model import Answer, Box, LanguageModel, Question
from ..language_model.crops import with_margin
from ..lexicon import Lexicon
from .articles import with_article
from .details import Details, Subject, compose
from .tidying import as_sentence, before_any_report, whole_clauses, without_absent_things

_WHOLE_PICTURE = 0.999  # A box with this share of the picture's area is the picture itself.
_RIVAL_AREA = 0.3  # A region is alone if others of its kind have less than this share of its area.
_PROMINENT = 3  # How many regions after the whole picture count as its best.


class Seen(NamedTuple):
    """One picture, and what the detector sees in it and in its R regions."""

    picture: Image.Image  # In RGB, and at its original size if that is known.
    tiles: np.ndarray  # (T, 4), in the picture's pixels. Only a long picture has several.
    picture_logits: Tensor  # (names,): each name's best logit anywhere in the picture
    region_logits: Tensor  # (R, names)
    is_complete: bool  # Whether the regions are all that were found, and not boxes that were given.


class LanguageModelDescriber:
    """Composes each region's caption from a pretrained model's answers to narrow questions.

    About the whole picture, the model writes one free sentence. There are no trained weights.
    """

    def __init__(self, options: CfgNode, lexicon: Lexicon) -> None:
        """`options` is the config's MODEL.DENSECAP.LANGUAGE_MODEL."""
        self.options, self.lexicon = options, lexicon
        self.details, self.model = Details(options, lexicon), LanguageModel.from_config(options)

    def describe(self, regions: Instances, seen: Seen) -> tuple[Captions, Tensor]:
        """Word one picture's R regions, which have their plain captions. All go in one batch.

        Returns:
            The captions, and their confidences (R,). A region's is that of its plain caption, times
            the lowest `Answer.fluency` of what was added. The whole picture's is the fluency alone.
        """
        subjects = self.subjects(regions, seen)
        asked = [self._questions(subject, seen.picture) for subject in subjects]

        def ask(questions: list[Question]) -> list[Answer]:
            return self.model.answer(seen.picture, questions, regions.scores.device)

        answers = iter(ask([question for own in asked for question in own.values()]))
        captions, confidences = [], regions.caption_scores.clone()
        for row, (subject, own) in enumerate(zip(subjects, asked, strict=True)):
            answered = {topic: next(answers) for topic in own}
            if "picture" in answered and (
                text := self._alt_text(answered["picture"], subject, ask)
            ):
                confidences[row] = answered["picture"].fluency
            elif "free" in answered and (text := whole_clauses(answered["free"])):
                confidences[row] *= answered["free"].fluency
            else:
                kept = self.keep(answered, subject)
                text = compose(subject, kept)
                confidences[row] *= min((answered[topic].fluency for topic in kept), default=1)
            captions.append(as_sentence(text))
        return Captions(captions), confidences

    def keep(self, answers: dict[str, Answer], subject: Subject) -> dict[str, str]:
        """Return the words of each narrow answer that is confident, by its topic."""
        narrow = [topic for topic in answers if topic not in ("picture", "free")]
        read = {topic: getattr(self.details, topic)(answers[topic], subject) for topic in narrow}
        return {topic: words for topic, words in read.items() if words}

    def subjects(self, regions: Instances, seen: Seen) -> list[Subject]:
        """Gather what is known of each region, with boxes in the pixels of `seen.picture`."""
        lexicon, (height, width) = self.lexicon, regions.image_size
        boxes = regions.pred_boxes.tensor.double().cpu() / torch.tensor([width, height] * 2)
        boxes = boxes * torch.tensor(seen.picture.size * 2)
        windows = _windows(boxes, torch.tensor(seen.tiles).double())
        areas = (box_area(boxes) / box_area(windows)).tolist()
        hues = colour_shares(pil_to_tensor(seen.picture).flip(0), boxes).tolist()
        names = [lexicon.subject_of(caption) for caption in regions.pred_captions]
        kinds = [
            lexicon.kind_of(name) if area < _WHOLE_PICTURE else ""
            for name, area in zip(names, areas, strict=True)
        ]
        is_absent = (seen.picture_logits < self.options.ABSENT_LOGIT).tolist()
        absent, all_kinds = set(compress(lexicon.names.names, is_absent)), set(kinds)

        def is_alone(row: int) -> bool:
            alike = (area for kind, area in zip(kinds, areas, strict=True) if kind == kinds[row])
            return seen.is_complete and sum(area > _RIVAL_AREA * areas[row] for area in alike) == 1

        return [
            Subject(
                name=name,
                link=self._link(regions.pred_captions[row]),
                score=float(regions.scores[row]),
                box=(box := tuple(boxes[row].tolist())),
                window=tuple(windows[row].tolist()),
                crop=with_margin(box, seen.picture.size),
                area=areas[row],
                is_alone=is_alone(row),
                is_prominent=not seen.is_complete or row <= _PROMINENT,
                logits=seen.region_logits[row],
                absent=absent,
                others=all_kinds,
                hues=dict(zip(MEASURED, hues[row], strict=True)),
            )
            for row, name in enumerate(names)
        ]

    def _link(self, caption: str) -> str:
        """Return the words from a caption's subject to its second name, without adjectives.

        Without a second name, return any action, such as "playing tennis".
        """
        words = caption.split()
        mentions = self.lexicon.names.mentions(words)
        rest = words[mentions[0].stop :] if mentions else []
        if len(mentions) < 2 or rest[0] == "playing":
            return " ".join(rest) if rest and rest[0].endswith("ing") else ""
        between, other = words[mentions[0].stop : mentions[1].start], " ".join(words[mentions[1]])
        between = between[1:] if between[0] in ("is", "are") else between
        article = next((i for i, word in enumerate(between) if word in ("a", "an", "the")), None)
        if article is None:
            return " ".join([*between, other])
        noun = f"the {other}" if between[article] == "the" else with_article(other)
        return " ".join([*between[:article], noun])

    def _questions(self, subject: Subject, picture: Image.Image) -> dict[str, Question]:
        options, (x1, y1, x2, y2) = self.options, subject.box
        if (x2 - x1) * (y2 - y1) >= _WHOLE_PICTURE * picture.width * picture.height:
            whole: Box = (0, 0, *picture.size)
            question = Question(whole, None, options.PICTURE_PROMPT, "", options.MAX_TOKENS)
            # "In this image we can see" leads to a list of nouns.
            return {"picture": question._replace(not_first=("In",))}
        if options.PROMPT:
            prompt = options.PROMPT.replace("{name}", subject.name)
            return {"free": Question(subject.crop, None, prompt, "", options.MAX_TOKENS)}
        return self.details.questions(subject)

    def _alt_text(
        self, answer: Answer, subject: Subject, ask: Callable[[list[Question]], list[Answer]]
    ) -> str:
        """Tidy the sentence about the whole picture. Any text that it reports is read anew."""
        text, reports = before_any_report(whole_clauses(answer))
        text = without_absent_things(text, self.lexicon.names, subject.absent)
        if reports or before_any_report(answer.text)[1]:
            (reading,) = ask([self.details.text_question(subject.crop, "text")])
            if quotation := self.details.text(reading):
                return f"{text}, with the text {quotation}" if text else f"the text {quotation}"
        return text


def _windows(boxes: Tensor, tiles: Tensor) -> Tensor:
    """Return the tile (R, 4) that holds most of each box, or the whole picture if none does."""
    whole = torch.cat([tiles[:, :2].amin(dim=0), tiles[:, 2:].amax(dim=0)])
    shares, best = containment(boxes, tiles)[0].max(dim=1)
    return torch.where(shares[:, None] > 0.5, tiles[best], whole)
