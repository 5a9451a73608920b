"""A question about part of a picture, and the choice of its answer's tokens."""

import re
from collections.abc import Collection
from statistics import geometric_mean
from typing import Any, NamedTuple

import torch
from torch import Tensor

Box = tuple[float, float, float, float]  # x1, y1, x2, y2, in the picture's pixels

# A point after a digit may be a decimal one, and one after an initial or a title ends nothing.
SENTENCE_END = re.compile(r"(?<!\b[A-Z])(?<!\b(?:St|Mr|Dr))(?:(?<!\d)[.!?]$|[.!?](?=\s))|\n")


class Question(NamedTuple):
    """What the model is asked, and what it is shown."""

    window: Box  # The part of the picture that the vision tower encodes.
    box: Box | None  # The part of the window that the question is about, or None for all of it.
    prompt: str
    opening: str = ""  # The words with which the answer must begin.
    most_tokens: int = 1
    choices: tuple[str, ...] = ()  # If given, the answer is the likeliest of these words.
    end: re.Pattern = SENTENCE_END  # The answer stops before a match of this.
    not_first: tuple[str, ...] = ()  # The words with which the answer may not begin.
    least: float = 0.0  # It is given up after a token of the answer that is less probable.


class Answer(NamedTuple):
    """What the model wrote after a question's opening."""

    text: str
    probabilities: tuple[float, ...]  # That of each token, with the one that ended the answer.
    is_finished: bool = True  # False if it was given up, or cut off at `most_tokens`.
    shares: tuple[float, ...] = ()  # Each choice's share of the probability of all the choices.

    @property
    def fluency(self) -> float:
        """The geometric mean of the tokens' probabilities."""
        return geometric_mean(max(p, 1e-9) for p in self.probabilities)


class Reply:
    """Chooses the tokens of one answer, greedily."""

    def __init__(self, question: Question, tokenizer: Any, ends: Collection[int]) -> None:
        """`ends` are the tokens with which the model ends its turn."""
        self.question, self._tokenizer, self._ends = question, tokenizer, ends
        self.tokens: list[int] = []
        self._probabilities: list[float] = []
        self.answer: Answer | None = None  # It is set by the last call of `add_token`.

    def add_token(self, logits: Tensor) -> None:
        """Choose the next token, given the model's logits (tokens,)."""
        if self.question.choices:
            self.answer = self._choose(logits.softmax(dim=0))
            return
        if not self.tokens:
            logits = logits.clone()
            logits[list(map(self._first_token, self.question.not_first))] = -torch.inf
        probability, token = logits.softmax(dim=0).max(dim=0)
        self.tokens.append(int(token))
        self._probabilities.append(float(probability))
        text = self._tokenizer.decode(self.tokens, skip_special_tokens=True).lstrip()
        end = self.question.end.search(text)
        is_finished = bool(end) or self.tokens[-1] in self._ends
        is_doubtful = probability < self.question.least
        if is_finished or is_doubtful or len(self.tokens) == self.question.most_tokens:
            text = text[: end.start()] if end else text
            self.answer = Answer(text.strip(), tuple(self._probabilities), is_finished)

    def _choose(self, probabilities: Tensor) -> Answer:
        """Return the likeliest choice, with its share of all the choices' probabilities."""
        choices = self.question.choices
        own = probabilities[[self._first_token(word) for word in choices]].clamp(min=1e-30)
        shares = tuple((own / own.sum()).tolist())
        return Answer(choices[int(own.argmax())], (max(shares),), shares=shares)

    def _first_token(self, word: str) -> int:
        """Return a word's first token, as it is spelled after another word."""
        before, both = (
            self._tokenizer.encode(text, add_special_tokens=False) for text in ("a", f"a {word}")
        )
        return both[len(before)]


def chat_text(processor: Any, question: Question) -> str:
    """Return the conversation up to the end of the answer's opening, with one image token."""
    content = [{"type": "image"}, {"type": "text", "text": question.prompt}]
    chat = [{"role": "user", "content": content}]
    text = processor.apply_chat_template(chat, add_generation_prompt=True)
    space = " " if question.opening and not text[-1].isspace() else ""
    return text + space + question.opening
