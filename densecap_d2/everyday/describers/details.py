"""The narrow questions that `detailed` asks about a region, and which of their answers it keeps.

Asked freely about a region, a language model drifts to the scene. So each detail has a question of
its own, whose answer is begun for the model, and is kept only if the model is confident.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple

from detectron2.config import CfgNode
from torch import Tensor

from ...structures.names import FUNCTION_WORDS
from ..hues import MEASURED
from ..language_model import Answer, Box, Question
from ..lexicon import Lexicon
from ..retriever.phrases import singular_of
from .articles import is_plural, with_article

_PHRASE_END = re.compile(r"[.,;:!?\n]| (?:and|while|as|which|that|or)\b")
_QUOTATION_END = re.compile(r'"')
# These verbs say nothing without their object.
TRANSITIVE = set(
    """carrying catching cutting doing getting giving having hitting holding looking making
    performing preparing pulling pushing putting showing taking throwing trying using""".split()  # noqa: SIM905
)
_POSES = ("running", "sitting", "standing", "walking")
NO_ACTION = {"being", "clothing", "during", "facing", "going", "something", "wearing"}
_GOES_WITHOUT_SAYING = {
    f"wearing {clothes}" for clothes in ("a shirt", "a shoe", "clothes", "pants")
}
_ONE_OF_A_KIND = {"ceiling", "floor", "ground", "moon", "ocean", "sea", "sky", "sun"}
# Shown a wall or some grass, the model names the scene around it, or who is in front of it.
SCENES = set(
    """bathroom beach bedroom city crowd field forest garden kitchen market office park people
    person restaurant road room stadium store""".split()  # noqa: SIM905
)
_NO_OBJECT = {"background", "camera", "foreground", "front", "image", "middle", "something"}


class Subject(NamedTuple):
    """What is known of a region before the language model is asked."""

    name: str
    link: str  # How its plain caption goes on, such as "on the table", or "".
    score: float
    box: Box
    window: Box  # The picture or, if that is long, its tile that holds most of the box.
    crop: Box  # The box with a margin.
    area: float  # The box's share of the window.
    is_alone: bool  # Whether it is known to be the only large region of its kind.
    is_prominent: bool  # Whether it is among the picture's best regions, or was given.
    logits: Tensor  # (names,): the detector's logit for each name in the box
    absent: set[str]  # The names that the detector sees nowhere in the picture.
    others: set[str]  # The kinds of the picture's other regions.
    hues: dict[str, float]  # The share of the box's pixels that can pass for each colour.


@dataclass
class Details:
    """Asks about a subject, and turns each answer into some words, or into "" if it is doubtful."""

    options: CfgNode  # The config's MODEL.DENSECAP.LANGUAGE_MODEL.
    lexicon: Lexicon

    def questions(self, subject: Subject) -> dict[str, Question]:
        """Return the questions that are worth asking, each by the method that reads its answer."""
        options, name, area = self.options, subject.name, subject.area
        kind, be = self.lexicon.kind_of(name), "are" if is_plural(name) else "is"
        asked = {}

        def ask(prompt: str, opening: str, most_tokens: int) -> Question:
            where = subject.window, subject.box
            least = options.GIVE_UP
            return Question(*where, prompt, opening, most_tokens, end=_PHRASE_END, least=least)

        if kind not in options.WITHOUT_COLOUR:
            question = ask(f"What color {be} the {name}?", f"The {name} {be}", 1)
            asked["colour"] = question._replace(choices=MEASURED)
        if kind in options.ACTORS and area >= options.ACTION_AREA:
            question = ask(f"What {be} the {name} doing?", f"The {name} {be}", 7)
            # The model sees more in the whole picture, if the name alone tells who is meant.
            asked["action"] = question._replace(box=None) if subject.is_alone else question
        if kind == "person" and area >= options.CLOTHES_AREA:
            asked["clothes"] = ask(f"What {be} the {name} wearing?", f"The {name} {be} wearing", 7)
        if prompt := self._link_prompt(subject, be):
            # The boxes tell that this region is by the other thing, and the picture tells how.
            asked["link"] = Question(subject.window, None, prompt, choices=("Yes", "No"))
        if area >= options.NAME_AREA and kind != "person" and not self._is_taught(name):
            if subject.score < options.WEAK_SCORE and subject.is_prominent:
                asked["other_name"] = ask("What is this?", "This is a photo of", 4)
            if kind in options.WITH_SORTS:
                asked["finer_name"] = ask(f"What kind of {name} is this?", "It is a", 7)
        if name in options.WITH_TEXT and area >= options.TEXT_AREA:
            asked["text"] = self.text_question(subject.crop, name)
        return asked

    def text_question(self, crop: Box, name: str) -> Question:
        """Ask for a quotation, which keeps the model from rewording. It needs a crop of its own."""
        prompt, opening = f"What does the {name} say?", f'The {name} says "'
        return Question(
            crop,
            None,
            prompt,
            opening,
            self.options.MAX_TOKENS,
            end=_QUOTATION_END,
            least=self.options.GIVE_UP,
        )

    def colour(self, answer: Answer, subject: Subject) -> str:
        """Return the colour on which the model and the box's pixels agree best."""
        shares = zip(MEASURED, answer.shares, strict=True)
        fits = [(share * subject.hues[colour] ** 0.5, colour, share) for colour, share in shares]
        fit, colour, share = max(fits)
        is_sure = share >= self.options.LEAST_COLOUR and fit >= self.options.LEAST_FIT
        return colour if is_sure else ""

    def action(self, answer: Answer, subject: Subject) -> str:
        """Return a verb in -ing, with the rest of its phrase if that is confident and detected."""
        verb, *rest = words = self.lexicon.words(answer.text) or [""]
        is_verb = verb.endswith("ing") and verb not in NO_ACTION
        if not is_verb or answer.probabilities[0] < self.options.LEAST_ACTION:
            return ""
        is_whole = answer.is_finished and words[-1] not in FUNCTION_WORDS
        is_seen = _NO_OBJECT.isdisjoint(rest) and subject.absent.isdisjoint(self._names_in(rest))
        if (
            rest
            and is_whole
            and is_seen
            and min(answer.probabilities[1:-1], default=0) >= self.options.LEAST_WORD
        ):
            return answer.text
        return "" if verb in TRANSITIVE else verb

    def clothes(self, answer: Answer, subject: Subject) -> str:
        """Return a phrase such as "a red shirt", which must end in a name that is detected."""
        words = self.lexicon.words(answer.text)
        garment = words[self.lexicon.names.subject(words)]
        if not (answer.is_finished and garment and words[-len(garment) :] == garment):
            return ""
        name = " ".join(garment)
        is_seen = name in self.lexicon.names.ids and name not in subject.absent
        # The first word after the article is the colour, if there is one.
        is_sure = answer.probabilities[int(words[0] in ("a", "an"))] >= self.options.LEAST_CLOTHES
        says_more = f"wearing {answer.text}" not in _GOES_WITHOUT_SAYING
        return answer.text if is_seen and is_sure and says_more else ""

    def link(self, answer: Answer, subject: Subject) -> str:
        return subject.link * (answer.text == "Yes" and answer.fluency >= self.options.LEAST_LINK)

    def other_name(self, answer: Answer, subject: Subject) -> str:
        """Return the model's own name for the region, if the detector finds that as likely.

        A name that another region has does not count, since the model may have drifted to that.
        """
        lexicon, ids = self.lexicon, self.lexicon.names.ids
        names = self._names_in([singular_of(word, lexicon) for word in lexicon.words(answer.text)])
        taken = {*subject.others, lexicon.kind_of(subject.name), *SCENES}
        if not names or lexicon.kind_of(names[0]) in taken or subject.name not in ids:
            return ""
        gap = subject.logits[ids[subject.name]] - subject.logits[ids[names[0]]]
        is_sure = answer.fluency >= self.options.LEAST_NAME
        return names[0] if is_sure and gap <= self.options.NAME_LOGIT_GAP else ""

    def finer_name(self, answer: Answer, subject: Subject) -> str:
        """Return a name such as "goldfinch" or "school bus"."""
        words = self.lexicon.words(answer.text)
        is_name = answer.is_finished and 0 < len(words) <= 3 and FUNCTION_WORDS.isdisjoint(words)
        is_finer = set(words) - {*subject.name.split(), *MEASURED}
        is_sure = min(answer.probabilities[:-1], default=0) >= self.options.LEAST_NAME
        return answer.text * bool(is_name and is_finer and is_sure)

    def text(self, answer: Answer, subject: Subject | None = None) -> str:
        """Return what is written, in quotation marks. If it was cut off, it ends in an ellipsis."""
        text = " ".join(answer.text.split())
        # The closing mark does not count, since it competes with a point before it.
        own = answer._replace(probabilities=answer.probabilities[:-1] or (0.0,))
        is_sure = own.fluency >= self.options.LEAST_TEXT
        if not is_sure or own.probabilities[0] < self.options.LEAST_TEXT_START or len(text) < 2:
            return ""
        return f'"{text}"' if answer.is_finished else f'"{text.rpartition(" ")[0]} …"'

    def _link_prompt(self, subject: Subject, be: str) -> str:
        """Return a question that tests the subject's link, or "" if there is none worth a test."""
        link, other = subject.link, self.lexicon.subject_of(subject.link)
        is_empty = link in _GOES_WITHOUT_SAYING or (subject.name in SCENES and link[:5] == "with ")
        if not link or link.startswith("of ") or is_empty:
            return ""
        if link.startswith("on ") and self.lexicon.kind_of(other) == "person":
            return f"Is the {other} wearing {with_article(subject.name)}?"
        return f"{be.capitalize()} the {subject.name} {link}?"

    def _names_in(self, words: list[str]) -> list[str]:
        return [" ".join(words[place]) for place in self.lexicon.names.mentions(words)]

    def _is_taught(self, name: str) -> bool:
        return self.lexicon.names.ids.get(name) in self.lexicon.taught


def head_of(name: str, colour: str = "", is_part: bool = False) -> str:
    """Return a name with its article and its colour, unless it has one, as "black bear" does."""
    head = f"{colour} {name}" if colour and set(name.split()).isdisjoint(MEASURED) else name
    return f"the {head}" if is_part or name in _ONE_OF_A_KIND else with_article(head)


def _yields(action: str, verb: str) -> bool:
    """Tell whether the model's action says less than a confirmed link with this verb."""
    is_pose = action.partition(" ")[0] in _POSES
    return action == verb or (is_pose and verb not in (*_POSES, "holding", "wearing"))


def compose(subject: Subject, details: dict[str, str]) -> str:
    """Join the details that were kept, by the names of their questions, into one phrase."""
    if name := details.get("other_name"):  # The other details were asked about something else.
        return head_of(name)
    name, finer = subject.name, details.get("finer_name", "")
    if finer.endswith(name):
        name, finer = finer, ""
    is_part = subject.link.startswith("of ")
    link = subject.link if is_part else details.get("link", "")
    action, clothes, text = (details.get(topic, "") for topic in ("action", "clothes", "text"))
    if clothes and link.startswith(("wearing ", "in a")):
        link = ""
    verb = link.partition(" ")[0]
    if verb.endswith("ing") and _yields(action, verb):
        action = ""
    if action and verb.endswith("ing"):
        # "Holding a bat" can be added to an action, but "walking" might contradict it.
        is_new = set(link.split()).isdisjoint(set(action.split()) - FUNCTION_WORDS)
        is_added = is_new and verb in ("holding", "wearing")
        action, link = f"{action} and {link}" if is_added else action, ""
    elif " " in action:  # The action says where it takes place, or the link would follow it badly.
        link = ""
    parts = [
        head_of(name, details.get("colour", ""), is_part),
        finer and f"({with_article(finer)})",
        clothes and f"in {clothes}",
        action,
        link,
        text and f"that says {text}",
    ]
    return " ".join(filter(None, parts))
