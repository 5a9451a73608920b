"""Builds the general model's list of class names, and selects its text-only training phrases.

Throughout, `lines` are Visual Genome's region descriptions, without their pictures.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

from colours import COLOUR_WORDS
from detectron2.data.datasets.lvis_v1_categories import LVIS_CATEGORIES

from densecap_d2.structures import TOKENIZERS, Names

split = TOKENIZERS["unicode"]

# Maps a name to its preferred synonym. With both in use, they would split the class's probability.
RENAMED = {
    "bike": "bicycle",
    "cellphone": "cell phone",
    "computer keyboard": "keyboard",
    "doughnut": "donut",
    "hydrant": "fire hydrant",
    "plane": "airplane",
    "racquet": "tennis racket",
    "remote control": "remote",
    "wet suit": "wetsuit",
    "cellular telephone": "cell phone",
    "crt screen": "screen",
    "laptop computer": "laptop",
    "motorbike": "motorcycle",
    "short pants": "shorts",
    "sofa": "couch",
    "television set": "tv",
    "television": "tv",
    "trade name": "sign",
}
# Maps a class that few phrases mention to a similar name, whose phrases are used in its place.
BORROWS = {
    "airplane": "plane",
    "donut": "doughnut",
    "fire hydrant": "hydrant",
    "armchair": "chair",
    "baseball bat": "bat",
    "baseball glove": "glove",
    "bathtub": "tub",
    "bicycle": "bike",
    "cell phone": "phone",
    "coffee table": "table",
    "couch": "sofa",
    "countertop": "counter",
    "cushion": "pillow",
    "dining table": "table",
    "floor": "ground",
    "handbag": "purse",
    "potted plant": "plant",
    "road": "street",
    "sea": "ocean",
    "skyscraper": "building",
    "sports ball": "ball",
    "swivel chair": "chair",
    "tennis racket": "racket",
    "tv": "television",
    "wine glass": "glass",
}
MALE, FEMALE = ("man", "boy"), ("woman", "girl")
_LISTED = Path(__file__).with_name("names.txt").read_text()
PEOPLE = set(re.split(", |\n", _LISTED.partition("# People\n")[2].partition("\n#")[0]))
SKIN = {
    "arm",
    "ear",
    "eye",
    "face",
    "feet",
    "finger",
    "foot",
    "hand",
    "head",
    "leg",
    "mouth",
    "neck",
    "nose",
}
# The most phrases kept for one name. Embedding a phrase takes a tenth of a second, and "man" has
# thousands.
PHRASES_A_NAME = 100
_NO_PLURAL = {"baby", "child", "man", "men", "person", "sheep", "water", "woman"}
_PREPOSITIONS = {"at", "by", "for", "from", "in", "is", "of", "on", "to", "under", "with"}
# OWL-ViT is not asked for these names: they are too vague, or are types of person, which SigLIP
# distinguishes better.
_NOT_TO_LOOK_FOR = """
    animal baby base batter boy catcher child children clothes couple family furniture girl guy
    jockey kid lady man men outfit pedestrian people photo player rider room skateboarder skater
    skier snowboarder spectator surfer toddler umpire utensil vehicle woman women worker
"""
_AFTER_A_NAME = re.compile(r"\w+ing|\w+ed|is|are|made|full|next|near|over|above|behind|along|<end>")
_ALSO_ADJECTIVES = {"brick", "glass", "leather", "orange", "stone"}
_MISSPELT = {"ofa", "par", "th", "tof"}
_NOT_A_NOUN_PHRASE = {"he", "here", "it", "part", "she", "that", "there", "these", "they", "this"}


def all_names(classes: Iterable[str], lines: list[str]) -> Names:
    """Return the `classes`, the names in names.txt and LVIS's classes as one list of names.

    Plurals and LVIS's synonyms are added if they occur as a word at least five times in `lines`.
    """
    counts = Counter(word for line in lines for word in split(line))
    listed = _LISTED.splitlines()
    names = [*classes, *(n for line in listed if line[0] != "#" for n in line.split(", "))]
    for category in LVIS_CATEGORIES:
        plain = (re.sub("[_/]", " ", s.partition("(")[0]) for s in category["synonyms"])
        first, *others = (" ".join(split(synonym)) for synonym in plain)
        names += [first, *(other for other in others if counts[other] >= 5)]
    plurals = [plural(name) for name in names if name not in _NO_PLURAL]
    return Names([*names, *(name for name in plurals if counts[name] >= 5)])


def renamed(phrase: str, names: Names) -> str:
    """Return the phrase as space-separated tokens, with the names in RENAMED replaced."""
    words = split(phrase)
    for mention in reversed(names.mentions(words)):
        if name := RENAMED.get(" ".join(words[mention])):
            words[mention] = [name]
    return re.sub(r"\ba airplane", "an airplane", " ".join(words))


def plural(name: str) -> str:
    return name + ("es" if name.endswith(("ch", "sh", "x", "to")) else "s")


def phrases_by_name(lines: list[str], names: Names) -> dict[str, list[str]]:
    """Group the short, plain phrases in `lines` by their subject, the first name in each.

    A phrase is left out if one of its words occurs only once, since that word is likely misspelt.
    """
    counts = Counter(word for line in lines for word in split(line))
    plain = (" ".join(split(line)) for line in lines if re.fullmatch(r"[A-Za-z ]+\.?\s*", line))
    found = defaultdict(list)
    for phrase in dict.fromkeys(plain):
        words = phrase.split()
        mentions = names.mentions(words)
        if (
            3 <= len(words) <= 7
            and words[0] not in _NOT_A_NOUN_PHRASE
            and min(counts[word] for word in words) > 1
            and not _MISSPELT & set(words)
            and mentions
            and mentions[0].start <= 4
            and words[mentions[0].stop :][:1] != ["and"]  # As in "an orange and white cat".
        ):
            found[" ".join(words[mentions[0]])].append(phrase)
    return {name: phrases[:PHRASES_A_NAME] for name, phrases in found.items()}


def usual_phrases(
    lines: list[str], bank: dict[str, list[str]], names: Names
) -> dict[str, list[str]]:
    """Filter each name's phrases in `bank` down to the ordinary ones about the object itself.

    Every pair of adjacent words must be common in `lines`. An unusual phrase, such as "a man in the
    armed forces", would be SigLIP's best match for many boxes that it does not describe.
    """

    def frame(words: list[str]) -> list[str]:
        words[names.subject(words)] = ["<name>"]
        return [*words, "<end>"]

    pairs = Counter(pair for line in lines if split(line) for pair in pairwise(frame(split(line))))

    def is_usual(phrase: str) -> bool:
        words = frame(phrase.split())
        place = words.index("<name>")
        before, following = set(words[:place]), words[place + 1]
        # Reject compound nouns: "a book case" is not a book, and "a street car" is not a car.
        is_compound = before & names.ids.keys() - _ALSO_ADJECTIVES or not (
            following in _PREPOSITIONS or _AFTER_A_NAME.fullmatch(following)
        )
        # "The bus is red" can be checked, and "the bus is old" cannot.
        is_colour = words[-2] in COLOUR_WORDS and words[-3] in ("is", "are")
        is_claim = ({"is", "are"} & set(words) and not is_colour) or before & {"beautiful", "nice"}
        is_common = min(pairs[pair] for pair in pairwise(words)) >= 4
        return is_common and not (is_compound or is_claim or before & _PREPOSITIONS)

    return {name: list(filter(is_usual, phrases)) for name, phrases in bank.items()}


def common_names(names: Names, classes: Iterable[str], lines: list[str]) -> list[str]:
    """List the names for OWL-ViT to detect: the `classes`, and common names in `lines`."""
    counts = Counter(
        " ".join(words[m]) for words in map(split, lines) for m in names.mentions(words)
    )
    plurals = set(map(plural, names.names)) - {"glasses", "shorts"}
    common = {name for name, count in counts.items() if count >= 6} - plurals
    return sorted((common | set(classes)) - set(_NOT_TO_LOOK_FOR.split()))
