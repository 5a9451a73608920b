"""The keys of the vision-language model that words the captions of `detailed`."""

from .keys import Kind, Section

writer = Section("MODEL.DENSECAP.LANGUAGE_MODEL", Kind.PREDICTING | Kind.NOT_STORED)
# Any model with a chat template that transformers loads as image-text-to-text, by its name on
# huggingface.co or its folder.
writer.NAME = "HuggingFaceTB/SmolVLM-500M-Instruct"
# A commit of that model. "" is the latest or, for the default, the pinned one.
writer.REVISION = ""
# Whether to compute in bfloat16 on a CPU or GPU that has it.
writer.BFLOAT16 = True
# How many regions the model captions at once.
writer.BATCH_SIZE = 6
# The prompt for a region. The region's name takes the place of {name}.
writer.PROMPT = "Write a one-sentence caption that says what the {name} in this photo looks like."
# The prompt for the whole image.
writer.PICTURE_PROMPT = "Write one short sentence of alt text for this photo."
# A region's crop has this share of the box's width and height added on each side.
writer.MARGIN = 0.12
# A region's sentence must begin with an article, up to MOST_ADJECTIVES of ADJECTIVES, and the name.
writer.MOST_ADJECTIVES = 3
writer.ADJECTIVES = (  # noqa: SIM905
    "black blue brown gold gray green orange pink purple red silver tan white yellow dark "
    "light bright colorful striped clear large small tall long short round young old empty "
    "open wooden metal plastic glass paper leather brick stone cloudy snowy grassy sandy"
).split()
# The model may not write these words, which lead to comparisons and guesses.
writer.AVOID = ["looks like", "looks to", "appears to", "seems to", "likely", "possibly"]
# A sentence may not end before this many words, unless it quotes a text.
writer.MIN_WORDS = 5
# Writing stops after this many tokens, and the unfinished last clause is then dropped.
writer.MAX_TOKENS = 32
# A sentence is cut before the first clause that names an absent object. An object is absent if the
# detector's best logit for its name, anywhere in the image, is under this value.
writer.ABSENT_LOGIT = -4.0
# cocg's plain caption is kept if the geometric mean of the sentence's token probabilities is under
# this. On val, a higher value removed as many true sentences as false ones.
writer.LEAST_FLUENCY = 0.25
