"""Maps a search query to words of the model's vocabulary."""

import logging

from ....errors import DenseCapError
from ....structures import TOKENIZERS, Vocabulary
from ....structures.names import FUNCTION_WORDS

logger = logging.getLogger(__name__)

# Words that do not describe an object, and so cannot stand in for a whole query.
_FUNCTION_WORDS = FUNCTION_WORDS | {"one", "two", "three"}


def known_words(vocabulary: Vocabulary, text: str) -> str:
    """Rewrite a search query in words of the vocabulary.

    An unknown word is replaced by the most frequent known word with the same stem, or else dropped
    with a warning. An error is raised if that leaves no words, or only function words.
    """
    words = TOKENIZERS[vocabulary.tokenizer](text)
    forms = {word: word for word in words if word in vocabulary.ids}
    if len(forms) < len(set(words)):
        from nltk.stem import PorterStemmer  # Imported here because that takes a second.

        stem = PorterStemmer().stem
        commonest = {stem(word): word for word in reversed(vocabulary.words)}
        forms = {word: commonest[stem(word)] for word in words if stem(word) in commonest} | forms
    known = [forms[word] for word in words if word in forms]
    unknown = ", ".join(dict.fromkeys(repr(word) for word in words if word not in forms))
    if not known or (unknown and set(known) <= _FUNCTION_WORDS):
        raise DenseCapError(
            f"The model knows no word of {text!r} to search for: it lacks {unknown or 'all'}. "
            "Try commoner words, or the model `general`, which takes any phrase."
        )
    if unknown:
        logger.warning("The model does not know %s, and searches for %r.", unknown, " ".join(known))
    return " ".join(known)
