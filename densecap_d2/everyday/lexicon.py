"""A model's words and class names, and how they are learned from its training phrases."""

from collections import Counter
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from detectron2.config import CfgNode

from ..checkpoint import ModelFile
from ..errors import DenseCapError
from ..io.files import read_text
from ..structures import TOKENIZERS, Corpus, Names, Vocabulary

NAME = "<name>"  # The slot for a region's name, which saves the LSTM from learning every name.
OTHER = "<other>"  # The slot for the name of the object that a caption mentions.
COLOURS = "black blue brown gray green orange pink purple red white yellow".split()  # noqa: SIM905


class Lexicon:
    """Holds the words and names that the finder, the describer and the retriever all use."""

    def __init__(self, stored: dict, kinds: Iterable[str]) -> None:
        """
        Args:
            stored: the result of `learn_vocabulary`, which is saved with the weights.
            kinds: the lines of MODEL.DENSECAP.DECODER.KINDS.
        """
        self.stored = stored
        self.vocabulary = Vocabulary(stored["words"], stored["tokenizer"])
        self.names = names = Names(stored["names"])
        self.taught = [names.ids[name] for name in stored.get("taught", ())]
        groups = [line.split(", ") for line in kinds]
        self._kinds = {name: group[0] for group in groups for name in group}
        # For each name, the index of its kind's own name, or else its own index.
        self.kind_ids = [names.ids.get(self.kind_of(name), i) for name, i in names.ids.items()]

    def words(self, text: str) -> list[str]:
        return TOKENIZERS[self.vocabulary.tokenizer](text)

    def subject_of(self, caption: str) -> str:
        """Return the first name in a caption or, if it has none, its last word."""
        words = caption.split()
        return " ".join(words[self.names.subject(words)])

    def subject_ids(self, texts: Iterable[str]) -> list[int]:
        """Return the index of the name that is each text's subject, or -1 if that is no name."""
        return [self.names.ids.get(self.subject_of(" ".join(self.words(t))), -1) for t in texts]

    def kind_of(self, name: str) -> str:
        """Return the kind of a name, such as "person" for "man", or else the name itself."""
        return self._kinds.get(name, name)


def learn_vocabulary(cfg: CfgNode, corpus: Corpus, slots: Iterable[str] = ()) -> dict:
    """Extend the words and class names of MODEL.WEIGHTS, if any, with the training data's.

    Args:
        cfg: the model's config.
        corpus: the training phrases.
        slots: the tokens besides <name> that the describer needs.

    Returns:
        A dict with the "tokenizer", "words" and "names". In fine-tuning, "taught" lists the names
        found in the training phrases, whose embeddings `Namer.imprint` learns.
    """
    options = cfg.INPUT.DENSECAP
    stored = ModelFile.named_by(cfg).vocabulary
    old = stored if isinstance(stored, dict) and "names" in stored else {}
    listed, unpictured = (
        read_lines(f, options.TOKENIZER) for f in (options.NAMES, options.PHRASES)
    )
    names = Names([*old.get("names", ()), *map(" ".join, listed)])

    def phrases() -> Iterable[list[str]]:
        return chain(map(TOKENIZERS[options.TOKENIZER], corpus.phrases()), unpictured)

    counts, subjects = Counter(chain(*listed)), set()
    for words in phrases():
        counts.update([*words, NAME])
        subjects.add(names.guess(words))
    new = Vocabulary.from_counts(
        counts,
        size=options.VOCABULARY_SIZE,
        min_count=options.MIN_WORD_COUNT,
        tokenizer=options.TOKENIZER,
    )
    more, taught = sorted(subjects - {""}), []
    if old:  # In fine-tuning, the embeddings of new names are learned from their regions.
        found = names.find_new(list(phrases()), known=old["words"])
        more = [word for word in found if word in new.ids]
        taught = [*old.get("taught", ()), *more]
    return {
        "tokenizer": options.TOKENIZER,
        "words": list(dict.fromkeys([NAME, *old.get("words", ()), *new.words, *slots])),
        "names": Names([*names.names, *more]).names,
        **({"taught": taught} if taught else {}),
    }


def read_lines(file: str, tokenizer: str) -> list[list[str]]:
    """Return the words of each line that has any, or nothing if no file is named."""
    if not file:
        return []
    lines = read_text(Path(file)).splitlines()
    if found := list(filter(None, map(TOKENIZERS[tokenizer], lines))):
        return found
    raise DenseCapError(f"{file} has no words. Write one name or phrase on each line.")
