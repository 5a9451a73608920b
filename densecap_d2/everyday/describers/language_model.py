"""The describer of the `detailed` model, which rewords captions with a vision-language model."""

from collections.abc import Sequence
from itertools import compress

from detectron2.config import CfgNode
from detectron2.structures import Instances
from PIL import Image
from torch import Tensor

from ...structures import Captions
from ..lexicon import Lexicon
from .tidying import as_sentence, whole_phrase, without_absent_things
from .writer import Question, Writer

_WHOLE_PICTURE = 0.999  # A box with this share of the picture's area is the picture itself.


class LanguageModelDescriber:
    """Has a pretrained language model write a sentence about each region's crop.

    The sentence must begin with an article, optional adjectives and the region's name. About the
    whole picture, the model writes freely. There are no trained weights.
    """

    def __init__(self, options: CfgNode, lexicon: Lexicon) -> None:
        """`options` is the config's MODEL.DENSECAP.LANGUAGE_MODEL."""
        self.options, self.lexicon, self.writer = options, lexicon, Writer(options)

    def describe(
        self, regions: Instances, rgb: Tensor, name_logits: Tensor
    ) -> tuple[Captions, Tensor]:
        """Write a sentence for each region, or keep its plain caption where the answer is doubtful.

        Args:
            regions: one image's R predictions, with their plain captions.
            rgb: the image (3, H, W), from 0 to 255, in the same coordinates as the boxes.
            name_logits: (names,), the logit that each name is anywhere in the image.

        Returns:
            The captions, and their confidences (R,). A new caption's is that of the plain one times
            `Answer.fluency`, or the fluency alone for a box around the whole picture.
        """
        picture = Image.fromarray(rgb.permute(1, 2, 0).byte().cpu().numpy())
        questions = [
            self._question(picture, box, caption)
            for box, caption in zip(
                regions.pred_boxes.tensor.tolist(), regions.pred_captions, strict=True
            )
        ]
        answers = self.writer.answer(questions, rgb.device)

        names = self.lexicon.names
        absent = set(compress(names.names, (name_logits < self.options.ABSENT_LOGIT).tolist()))
        captions, confidences = list(regions.pred_captions), regions.caption_scores.clone()
        for row, (question, answer) in enumerate(zip(questions, answers, strict=True)):
            text = whole_phrase(answer.text, question.name)
            text = without_absent_things(text, names, absent - {question.name})
            if len(text.split()) > 2 and answer.fluency >= self.options.LEAST_FLUENCY:
                captions[row] = text
                confidences[row] = answer.fluency * (confidences[row] if question.name else 1)
        return Captions(map(as_sentence, captions)), confidences

    def _question(self, picture: Image.Image, box: list[float], caption: str) -> Question:
        x1, y1, x2, y2 = box
        if (x2 - x1) * (y2 - y1) >= _WHOLE_PICTURE * picture.width * picture.height:
            return Question(picture, self.options.PICTURE_PROMPT, "")
        name = self.lexicon.subject_of(caption)
        prompt = self.options.PROMPT.replace("{name}", name)
        return Question(crop(picture, box, self.options.MARGIN), prompt, name)


def crop(picture: Image.Image, box: Sequence[float], margin: float) -> Image.Image:
    """Cut out a box with a margin. A thin box is widened to half its length, to show what it is."""
    x1, y1, x2, y2 = box
    width, height = (max(side * (1 + 2 * margin), 8) for side in (x2 - x1, y2 - y1))
    width, height = max(width, height / 2), max(height, width / 2)
    left, top = (x1 + x2 - width) / 2, (y1 + y2 - height) / 2
    right, bottom = min(left + width, picture.width), min(top + height, picture.height)
    return picture.crop((max(left, 0), max(top, 0), right, bottom))
