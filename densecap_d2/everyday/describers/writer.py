"""Running a vision-language model, so that each answer is about a given name."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from ...checkpoint.hub import load_pretrained
from ...errors import DenseCapError
from ...modeling.lazy import LOADING, loaded_once
from ...modeling.precision import frozen_dtype
from .tidying import SENTENCE_END

_OPTION = "MODEL.DENSECAP.LANGUAGE_MODEL"


class Question(NamedTuple):
    """What the language model is asked about one box."""

    crop: Image.Image
    prompt: str
    name: str  # What the answer must be about, or "" for the whole picture.


class Answer(NamedTuple):
    text: str
    fluency: float  # The geometric mean of its tokens' probabilities.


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
        inputs = self.inputs(questions).to(device, dtype)
        with LOADING:
            network = self.network.to(device, dtype)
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

    @loaded_once
    def spelling(self) -> "Spelling":
        return Spelling(self.processor.tokenizer)

    @loaded_once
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

    @loaded_once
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
        if self.is_done and not SENTENCE_END.search(text):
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
        return tokens[-1] in self.ends or bool(SENTENCE_END.search(text))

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
