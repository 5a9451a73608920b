"""Which indefinite article, if any, a name takes in English."""

import re

# How a word begins if it takes "an": "an hourglass", but "a urinal" and "a ewe".
_VOWEL_SOUND = re.compile("hour|[ai]|e(?!u|w)|o(?!ne)|u(?!ni|k|[rst][aeiou]|sb)")
_PLURAL = re.compile(r".*[^siu]s|.*\bskis|(?:wo)?men|cattle|children|feet|people|teeth")
_SINGULAR = {"atlas", "canvas", "lens", "rhinoceros", "thermos"}
_MASS_NOUNS = frozenset(
    """alcohol applesauce armor asparagus bait balm bamboo beef beer bread broccoli butter
    cauliflower celery cheese chinaware cider cocoa coffee coleslaw corn cornbread cornmeal
    crabmeat cream curd detergent dirt fire floss food frosting fudge fur furniture garbage
    garlic gelatin ginger graffiti grass gravel ground gum hair ham hay honey hummus ice
    icecream jam jelly jewelry juice land lasagna leather lemonade lettuce liquor luggage mail
    material meat medicine milk money mousse mud oil paper pasta pavement perfume pottery rice
    salami salmon salsa sand sauce shampoo sherbert smoke snow soap soup sportswear stew
    sugarcane sushi tape tea tequila text tinfoil tinsel toast toothpaste underwear vinegar
    vodka water wine wrap writing yogurt""".split()  # noqa: SIM905
)


def is_plural(name: str) -> bool:
    """Tell whether a name, such as "sunglasses" or "tennis shoes", is a plural."""
    last = name.rpartition(" ")[2]
    return last not in _SINGULAR and bool(_PLURAL.fullmatch(last))


def is_countable(name: str) -> bool:
    """Tell whether "a" or "an" can stand before the name, which rules out "pasta" and "jeans"."""
    return not is_plural(name) and name.rpartition(" ")[2] not in _MASS_NOUNS


def takes_an(word: str) -> bool:
    return bool(_VOWEL_SOUND.match(word))


def with_article(phrase: str) -> str:
    """Put "a", "an" or nothing before a phrase that ends in its noun, such as "old pasta"."""
    if not is_countable(phrase):
        return phrase
    return f"{'an' if takes_an(phrase) else 'a'} {phrase}"
