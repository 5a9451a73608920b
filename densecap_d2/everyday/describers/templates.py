"""Converting between captions and templates, such as "a white <name> on the <other>"."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...modeling.layers import add_table
from ...structures import END, UNKNOWN
from ..lexicon import NAME, OTHER, Lexicon
from .articles import is_countable, takes_an

# After "playing", these words are no objects, so a caption can say them without a detection.
GAMES = ("baseball", "basketball", "football", "frisbee", "soccer", "tennis", "volleyball")
# An article can stand this many tokens before its name, as in "a brightly colored kite".
_REACH = 3


class Templates(nn.Module):
    """Makes templates of phrases, and fills in their slots. Filling can be traced for ONNX."""

    tokens_of_name: Tensor  # (names, L): each name's token ids, padded with the end token
    takes_an: Tensor  # (names,): 1 if the name's article is "an", and 0 for "a"
    is_countable: Tensor  # (names,): 0 if it takes neither, as "pasta" and "jeans" do

    def __init__(self, lexicon: Lexicon) -> None:
        super().__init__()
        self.names, self.vocabulary, self._words = lexicon.names, lexicon.vocabulary, lexicon.words
        spellings = list(map(self.vocabulary.encode, self.names.names))
        longest = max(map(len, spellings), default=0)
        add_table(self, "tokens_of_name", [row + [END] * (longest - len(row)) for row in spellings])
        add_table(self, "takes_an", list(map(takes_an, self.names.names)))
        add_table(self, "is_countable", list(map(is_countable, self.names.names)))

    @property
    def token_texts(self) -> Sequence[str]:
        """The texts of the LSTM's tokens, then of the articles "a" and "an", then of the names."""
        return (*self.vocabulary.tokens, "a", "an", *self.names.names)

    def encode(self, text: str, with_other: bool = False) -> list[int]:
        """Return the token ids of a text, with <name> in the place of its subject.

        If `with_other` is set, <other> takes the place of the text's second name.
        """
        words, ids = self._words(text), self.vocabulary.ids
        subject, mentions = self.names.subject(words), self._mentions(words)
        if with_other and len(mentions) > 1:
            words[mentions[1]] = [OTHER]
        words[subject] = [NAME]
        return [ids.get(word, ids[UNKNOWN]) for word in words]

    def second_name(self, text: str) -> int:
        """Return the index of the second class name in a text, or -1 if there is none."""
        words = self._words(text)
        mentions = self._mentions(words)
        return self.names.ids[" ".join(words[mentions[1]])] if len(mentions) > 1 else -1

    def fill_in(self, templates: Tensor, slot: str, names: Tensor) -> Tensor:
        """Replace the token `slot` in templates (R, T) with the names (R,), and fix "a" or "an".

        The result indexes `token_texts`. An article that its name does not take, or that no word
        follows, leaves a gap. That holds the end token until `close_gaps`.
        """
        ids, first_article = self.vocabulary.ids, len(self.vocabulary)
        is_article = (templates == ids.get("a", -1)) | (templates == ids.get("an", -1))
        following = F.pad(templates[:, 1:], (0, 1), value=END)
        before_name = following == ids[slot]
        # In "a piece of <name>" and "a man with <other>", the article belongs to another noun.
        is_noun = (templates == ids.get("of", -1)) | (templates == ids[NAME])
        may_be_adjective = (templates < first_article) & ~is_noun
        of_name = before_name
        for _ in range(_REACH - 1):
            of_name = of_name | F.pad((of_name & may_be_adjective)[:, 1:], (0, 1))
        articles = first_article + self.takes_an[names]
        templates = torch.where(is_article & before_name, articles[:, None], templates)
        is_uncounted = of_name & (self.is_countable[names] == 0)[:, None]
        templates = templates.masked_fill(is_article & (is_uncounted | (following == END)), END)
        return torch.where(templates == ids[slot], first_article + 2 + names[:, None], templates)

    def _mentions(self, words: list[str]) -> list[slice]:
        """Return the places of the names among these words, except for a game that is played."""
        played = [["playing", game] for game in GAMES]
        return [m for m in self.names.mentions(words) if words[m.start - 1 : m.stop] not in played]


def close_gaps(tokens: Tensor) -> Tensor:
    """Move all the end tokens in each row of `tokens` (R, T) to the row's end."""
    is_word = (tokens != END).long()
    places = is_word.cumsum(dim=1) * is_word  # Counted from 1, with 0 for every end token.
    return torch.full_like(F.pad(tokens, (1, 0)), END).scatter(1, places, tokens)[:, 1:]
