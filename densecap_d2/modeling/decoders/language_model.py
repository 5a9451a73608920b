"""The `detailed` model's decoder, which rewrites captions with a vision-language model."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import compress, takewhile
from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode
from detectron2.structures import Instances
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from ...checkpoint.hub import load_pretrained
from ...errors import DenseCapError
from ...structures import TOKENIZERS, Captions, Names
from ..precision import frozen_dtype
from .base import DECODER_REGISTRY, View
from .grounded.decoder import GroundedDecoder
from .naming.retrieval import COLOURS

_OPTION = "MODEL.DENSECAP.LANGUAGE_MODEL"
_WHOLE_PICTURE = 0.999  # A box with this share of the picture's area is the picture itself.

_SENTENCE_END = re.compile(r"(?<!\b[A-Z])(?<!\b(?:St|Mr|Dr))[.!?]\"?(?=\s|$)|\n")
# `_CLAUSE` matches the start of a clause, where a sentence can be cut and still make sense. "and"
# or a comma after a colour does not count, so that "a black and white dog" stays whole.
_NOT_AFTER_A_COLOUR = "".join(f"(?<!{colour})" for colour in COLOURS)
_CLAUSE = re.compile(
    r",? (?:with|while|which|that|wearing|holding|next to|in front of|on top of|near|beside|behind"
    rf"|against|under|over|on|in|at) |{_NOT_AFTER_A_COLOUR}(?:(?<!,),? and |, )"
)
# The verbs and connectives that are left at the end when a clause is cut off.
_DANGLING = re.compile(r"(?: (?:is|are|that|which|and|has|have|placed|located|seen|shown))+$")
# `_LIST_ITEM` matches each item of a list but the first, with the comma or "and" before it.
_ITEM_END = r"(?=,| and |$)"
_LIST_ITEM = re.compile(rf"(?:,? and |, )([^,]+?){_ITEM_END}")
_PICTURE = r"(?:image|photo|photograph|picture)"
_STYLE = r"(?:(?:black.and.white|blurry|close.?up|colou?r|old|vintage) )*"
# Such as "This image shows" and "A close-up of".
_OPENING = re.compile(
    rf"^(?:(?:in )?(?:this|the) {_PICTURE},? (?:shows|depicts|features|is of|(?:we|i) can see) "
    rf"|(?:this is |there (?:is|are) |in (?:an?|this) {_STYLE}{_PICTURE}, )"
    rf"|(?:an? )?{_STYLE}(?:{_PICTURE}|close.?up(?: view| shot)?) (?:of|shows) )+",
    re.IGNORECASE,
)
# Such as "in this old photo" and "on the right side of the image", after the first word.
_ABOUT_THE_PICTURE = re.compile(
    rf",? (?:is shown |is seen |is visible )?(?:in |(?:in|on|at|to) the (?:\w+ ){{1,3}}of )"
    rf"(?:(?:this|the) {_STYLE}{_PICTURE}\b(?! frame)|an? {_STYLE}{_PICTURE}$)",
    re.IGNORECASE,
)


class Question(NamedTuple):
    """What the language model is asked about one box."""

    crop: Image.Image
    prompt: str
    name: str  # What the answer must be about, or "" for the whole picture.


class Answer(NamedTuple):
    text: str
    fluency: float  # The geometric mean of its tokens' probabilities.


@DECODER_REGISTRY.register()
class LanguageModelDecoder(GroundedDecoder):
    """A `GroundedDecoder` that has its captions rewritten. It adds no trained weights of its own.

    A pretrained language model sees each region's crop, and writes a sentence that must begin with
    an article, optional adjectives and the region's name. For the whole picture it writes freely.
    config.py explains the options, under MODEL.DENSECAP.LANGUAGE_MODEL.
    """

    rewords = "GroundedDecoder"

    def __init__(self, cfg: CfgNode, vocabulary: dict) -> None:
        super().__init__(cfg, vocabulary)
        self.options = cfg.MODEL.DENSECAP.LANGUAGE_MODEL
        self.writer = Writer(self.options)

    def reword(self, regions: Instances, view: View) -> tuple[Captions, Tensor]:
        """Write a sentence for each region, or keep its caption where the answer is doubtful.

        A new caption's confidence is that of the old one times `Answer.fluency`. For a box that
        covers the whole picture, it is the fluency alone.
        """
        picture = Image.fromarray(view.rgb.permute(1, 2, 0).byte().cpu().numpy())
        questions = [
            self._question(picture, box, caption)
            for box, caption in zip(
                regions.pred_boxes.tensor.tolist(), regions.pred_captions, strict=True
            )
        ]
        answers = self.writer.answer(questions, view.rgb.device)

        logits = (view.features["detector_embeddings"].float() @ self.namer.queries.T).amax(dim=0)
        absent = set(compress(self.names.names, (logits < self.options.ABSENT_LOGIT).tolist()))
        captions, confidences = list(regions.pred_captions), regions.caption_scores.clone()
        for row, (question, answer) in enumerate(zip(questions, answers, strict=True)):
            text = whole_phrase(answer.text, question.name)
            text = without_absent_things(text, self.names, absent - {question.name})
            if len(text.split()) > 2 and answer.fluency >= self.options.LEAST_FLUENCY:
                captions[row] = text
                confidences[row] = answer.fluency * (confidences[row] if question.name else 1)
        return Captions(map(_as_sentence, captions)), confidences

    def _question(self, picture: Image.Image, box: list[float], caption: str) -> Question:
        x1, y1, x2, y2 = box
        if (x2 - x1) * (y2 - y1) >= _WHOLE_PICTURE * picture.width * picture.height:
            return Question(picture, self.options.PICTURE_PROMPT, "")
        words = caption.split()
        name = " ".join(words[self.names.subject(words)])
        prompt = self.options.PROMPT.replace("{name}", name)
        return Question(crop(picture, box, self.options.MARGIN), prompt, name)


class Writer:
    """Runs the language model. It is not an `nn.Module`, so checkpoints omit its weights."""

    def __init__(self, options: CfgNode) -> None:
        self.options = options
        if min(options.BATCH_SIZE, options.MAX_TOKENS) < 1:
            raise DenseCapError(f"BATCH_SIZE and MAX_TOKENS under {_OPTION} must be 1 or more.")

    def answer(self, questions: Sequence[Question], device: torch.device) -> list[Answer]:
        """Answer each question, in batches, with a progress bar on a terminal."""
        answers: list[Answer] = []
        size = self.options.BATCH_SIZE
        with tqdm(
            desc="Wording", total=len(questions), unit=" regions", leave=False, disable=None
        ) as bar:
            for start in range(0, len(questions), size):
                answers += self._answer_batch(questions[start : start + size], device)
                bar.update(len(answers) - start)
        return answers

    def inputs(self, questions: Sequence[Question]) -> Any:
        """Return the tokens and pixels of these questions, as the network takes them."""
        chats = [
            [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": q.prompt}]}]
            for q in questions
        ]
        texts = self.processor.apply_chat_template(chats, add_generation_prompt=True)
        crops = [[question.crop] for question in questions]
        return self.processor(text=texts, images=crops, padding=True, return_tensors="pt")

    def _answer_batch(self, questions: Sequence[Question], device: torch.device) -> list[Answer]:
        dtype = frozen_dtype(device, self.options.BFLOAT16)
        inputs, network = self.inputs(questions).to(device, dtype), self.network.to(device, dtype)
        ends = torch.tensor(network.generation_config.eos_token_id).flatten().tolist()
        guides = [Guide(self.spelling, q.name, self.options, ends) for q in questions]
        with torch.autocast(device.type, enabled=False):  # It has a precision of its own.
            network.generate(
                **inputs,
                max_new_tokens=self.options.MAX_TOKENS,
                do_sample=False,
                num_beams=1,
                logits_processor=[partial(_choose_tokens, guides)],
            )
        return [guide.answer() for guide in guides]

    @cached_property
    def spelling(self) -> "Spelling":
        return Spelling(self.processor.tokenizer)

    @cached_property
    def processor(self) -> Any:
        processor = self._load("AutoProcessor")
        if not hasattr(processor, "image_processor") or not processor.chat_template:
            raise DenseCapError(
                f"{self.options.NAME} cannot be asked about a picture: it has no image processor "
                f"or no chat template. Set {_OPTION}.NAME to an instruction-tuned model."
            )
        processor.tokenizer.padding_side = "left"
        processor.image_processor.do_image_splitting = False  # A crop needs only one tile.
        return processor

    @cached_property
    @torch.inference_mode(False)
    def network(self) -> Any:
        return self._load("AutoModelForImageTextToText", dtype=torch.float).eval()

    def _load(self, kind: str, **more: Any) -> Any:
        name, revision = self.options.NAME, self.options.REVISION
        return load_pretrained(kind, name, f"{_OPTION}.NAME", revision, **more)


class Spelling:
    """Turns words into a tokenizer's tokens, and tells which tokens end the word before them."""

    def __init__(self, tokenizer: Any) -> None:
        self.encode: Callable[[str], list[int]] = partial(
            tokenizer.encode, add_special_tokens=False
        )
        self.decode: Callable[[list[int]], str] = partial(
            tokenizer.decode, skip_special_tokens=True
        )
        self._before = self.encode("a")  # Some tokenizers spell the start of a text differently.
        texts = tokenizer.batch_decode([[*self._before, i] for i in range(len(tokenizer))])
        start = len(tokenizer.decode(self._before))
        breaks = [i for i, text in enumerate(texts) if re.match(r"[ ,.]", text[start:])]
        self.word_breaks = torch.tensor(breaks)

    def next_word(self, word: str) -> list[int]:
        """Return the tokens of a word that follows another."""
        return self.encode(f"a {word}")[len(self._before) :]


class Guide:
    """Chooses one answer's tokens: an article, adjectives, the name, and the rest of a sentence.

    Left alone, a language model describes whatever is most striking in the crop.
    """

    def __init__(self, spelling: Spelling, name: str, options: CfgNode, ends: list[int]) -> None:
        self.spelling, self.name, self.options, self.ends = spelling, name, options, ends
        self.tokens: list[int] = []
        self.log_probs: list[float] = []
        self.is_done = False
        # The words that may come next, each with the tokens that it still needs.
        self.choices = self._spell(["A", "An", "The"] if name else [])
        # Drop adjectives with which a word of the name begins. "black" would allow "black black
        # bear", and the first token of "blackboard" would be mistaken for that adjective.
        starts = name.split()
        self.adjectives = [
            word for word in options.ADJECTIVES if not any(s.startswith(word) for s in starts)
        ]
        self.must_end_word = False

    def choose(self, logits: Tensor) -> int:
        """Return the next token, given the network's logits (tokens,)."""
        if self.is_done:
            return self.ends[0]
        if self.choices:
            token = _best(logits, [tokens[0] for tokens in self.choices.values()])
            self._advance(token)
        else:
            token = self._choose_freely(logits)
        self.tokens.append(token)
        self.log_probs.append(logits.log_softmax(dim=0)[token].item())
        self.is_done = self._is_finished(self.tokens)
        return token

    def answer(self) -> Answer:
        """Return the text so far, or "" if the name is not complete yet, and its fluency.

        A finished answer gets a full stop if it has no sentence end. One that was cut off does not.
        """
        text = "" if self.choices else self._text(self.tokens)
        if self.is_done and not _SENTENCE_END.search(text):
            text += "."
        return Answer(text, torch.tensor(self.log_probs).mean().exp().item())

    def _choose_freely(self, logits: Tensor) -> int:
        """Take the likeliest token, unless it ends the sentence too soon or says what to avoid."""
        tokens = self.spelling.word_breaks if self.must_end_word else torch.arange(len(logits))
        # Only the token after the name must be a word break, lest "snow" become "snowboarder".
        self.must_end_word = False
        for token in tokens[logits[tokens].topk(min(8, len(tokens))).indices].tolist():
            text = self._text([*self.tokens, token])
            is_end = self._is_finished([*self.tokens, token])
            is_short = len(text.split()) < self.options.MIN_WORDS and '"' not in text
            if not (is_end and is_short) and not text.endswith(tuple(self.options.AVOID)):
                break
        return token

    def _advance(self, token: int) -> None:
        """Narrow `choices` to the words whose next token is `token`.

        If that completes an article or an adjective, `choices` becomes the words that may follow.
        If it completes the name, `choices` is emptied, and the rest is written freely.
        """
        left = {word: tokens[1:] for word, tokens in self.choices.items() if tokens[0] == token}
        word = next((word for word, tokens in left.items() if not tokens), None)
        if word is None:
            self.choices = left
        elif word == self.name:
            self.choices, self.must_end_word = {}, True
        else:
            words = len(self._text([*self.tokens, token]).split())
            self.adjectives = [other for other in self.adjectives if other != word]
            more = self.adjectives if words <= self.options.MOST_ADJECTIVES else []
            self.choices = self._spell([self.name, *more])

    def _is_finished(self, tokens: list[int]) -> bool:
        """Tell whether these tokens end a sentence. A point after a digit may be a decimal one."""
        text = re.sub(r"\d\.$", "", self._text(tokens))
        return tokens[-1] in self.ends or bool(_SENTENCE_END.search(text))

    def _spell(self, words: list[str]) -> dict[str, list[int]]:
        return {word: self.spelling.next_word(word) for word in words}

    def _text(self, tokens: list[int]) -> str:
        return self.spelling.decode(tokens).strip()


def _choose_tokens(guides: list[Guide], _: Tensor, logits: Tensor) -> Tensor:
    """Leave only each guide's choice among the logits (R, tokens), as a logits processor."""
    chosen = [guide.choose(row) for guide, row in zip(guides, logits.float().cpu(), strict=True)]
    only = torch.full_like(logits, -torch.inf)
    only[range(len(guides)), chosen] = 0
    return only


def _best(logits: Tensor, tokens: list[int]) -> int:
    return tokens[int(logits[tokens].argmax())]


def crop(picture: Image.Image, box: Sequence[float], margin: float) -> Image.Image:
    """Cut out a box with a margin. A thin box is widened to half its length, to show what it is."""
    x1, y1, x2, y2 = box
    width, height = (max(side * (1 + 2 * margin), 8) for side in (x2 - x1, y2 - y1))
    width, height = max(width, height / 2), max(height, width / 2)
    left, top = (x1 + x2 - width) / 2, (y1 + y2 - height) / 2
    right, bottom = min(left + width, picture.width), min(top + height, picture.height)
    return picture.crop((max(left, 0), max(top, 0), right, bottom))


def whole_phrase(answer: str, name: str = "") -> str:
    """Return an answer's first sentence, without its full stop or any talk of the picture.

    If the answer was cut off, only its whole clauses are kept. An answer about a region with a
    `name` keeps its opening, since that name may be "picture". Nothing is kept of one that only
    defines the name, as in "A collar is a piece of clothing".
    """
    if re.match(rf"An? {re.escape(name)} is (?:an?|used) ", answer):
        return ""
    if end := _SENTENCE_END.search(answer):
        text = answer[: end.start()] + '"' * ('"' in end[0])
    else:
        clauses = list(_CLAUSE.finditer(answer))
        text = answer[: clauses[-1].start()] if clauses else ""
    text = _ABOUT_THE_PICTURE.sub("", _without_repeats(text.strip()))
    text = text if name else _OPENING.sub("", text)
    text = _DANGLING.sub("", text.rstrip(",;: "))
    text = re.sub(r'\."$', '"', text)  # The full stop may stand inside a quotation too.
    return text + '"' * (text.count('"') % 2)


def without_absent_things(text: str, names: Names, absent: set[str]) -> str:
    """Cut the text before the first clause that mentions one of the `absent` names.

    Quoted words do not count, nor do colours: "an orange and white van" mentions no fruit.
    """

    def is_seen(beginning: str) -> bool:
        words = TOKENIZERS["unicode"](beginning.partition('"')[0])
        mentioned = {" ".join(words[place]) for place in names.mentions(words)}
        return absent.isdisjoint(mentioned.difference(COLOURS))

    beginnings = [*(text[: clause.start()] for clause in _CLAUSE.finditer(text)), text]
    seen = list(takewhile(is_seen, beginnings))
    return _DANGLING.sub("", seen[-1]) if seen else ""


def _without_repeats(text: str) -> str:
    """Cut a list before the first item that it already has, as in "fluffy and fluffy"."""
    for item in _LIST_ITEM.finditer(text.partition('"')[0]):
        if re.search(rf"\b{re.escape(item[1])}{_ITEM_END}", text[: item.start()], re.IGNORECASE):
            return text[: item.start()]
    return text


def _as_sentence(phrase: str) -> str:
    return phrase and f"{phrase[0].upper()}{phrase[1:]}."
