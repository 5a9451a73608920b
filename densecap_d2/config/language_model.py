"""The keys of the vision-language model that words the captions of `detailed`.

An area is a region's share of the picture. A kind is a name, or the first of a line of
MODEL.DENSECAP.DECODER.KINDS, which stands for the whole line.
"""

from .keys import Kind, Section

model = Section("MODEL.DENSECAP.LANGUAGE_MODEL", Kind.PREDICTING | Kind.NOT_STORED)
# Any model with a chat template that transformers loads as image-text-to-text, by its name on
# huggingface.co or its folder. Unless it has SmolVLM's design, it gets a crop for each question.
model.NAME = "HuggingFaceTB/SmolVLM-500M-Instruct"
# A commit of that model. "" is the latest or, for the default, the pinned one.
model.REVISION = ""
# Whether to compute in bfloat16 on a CPU or GPU that has it.
model.BFLOAT16 = True
# How many questions such a model answers at once, if it gets crops.
model.BATCH_SIZE = 6
# If set, a region's caption is the model's free answer to this prompt about its crop, in place of
# the narrow questions. The region's name takes the place of {name}.
model.PROMPT = ""
# The prompt for the whole image.
model.PICTURE_PROMPT = "Describe this image in one short sentence."
# A free answer, or a text that is read, stops after this many tokens.
model.MAX_TOKENS = 32
# A caption may not name an absent object, unless its plain caption does. An object is absent if the
# detector's best logit for its name, anywhere in the image, is under this value.
model.ABSENT_LOGIT = -3.75
# To save time, a narrow answer is given up at a token that is less probable than this.
model.GIVE_UP = 0.2

# These kinds are not asked for their colour.
model.WITHOUT_COLOUR = (  # noqa: SIM905
    "person, men, women, people, children, boys, girls, kids, players, spectators, crowd, arm, "
    "arms, ear, eye, face, feet, finger, foot, hand, hands, head, leg, legs, mouth, neck, nose, "
    "bathroom, beach, bedroom, city, grandstand, kitchen, market, office, park, restaurant, road, "
    "room, shadow, stadium, store, window, living room, building, ceiling, counter, floor, food, "
    "ground, pizza, runway, sidewalk, table, train tracks"
).split(", ")
# A colour is kept if it has this share of all colours' probability. That share, times the square
# root of the colour's share of the box's pixels, must reach the second value.
model.LEAST_COLOUR = 0.3
model.LEAST_FIT = 0.24

# These kinds are asked what they are doing, if they have this area. A smaller region covers too few
# of the vision tower's cells, and gets invented actions.
model.ACTORS = (  # noqa: SIM905
    "person, men, women, people, children, airplane, bear, bird, cat, cow, dog, elephant, "
    "giraffe, horse, kite, sheep, zebra"
).split(", ")
model.ACTION_AREA = 0.045
# An action is kept if its verb has this probability. The words after the verb are kept if each has
# the second.
model.LEAST_ACTION = 0.32
model.LEAST_WORD = 0.35

# People of this area are asked what they wear. The answer is kept if each token has that
# probability.
model.CLOTHES_AREA = 0.03
model.LEAST_CLOTHES = 0.5

# The link in a plain caption, such as "on the table", is kept if "Yes" has this share against "No".
# The model leans far towards "Yes".
model.LEAST_LINK = 0.93

# Only a region of this area can get another name, and only if that has this probability.
model.NAME_AREA = 0.05
model.LEAST_NAME = 0.3
# A region's name is weak if its score is under this. The model may then overrule it, with a name
# whose logit from the detector is at most this much lower.
model.WEAK_SCORE = 0.6
model.NAME_LOGIT_GAP = 1.0
# These kinds are asked for a finer name, such as "goldfinch" for "bird".
model.WITH_SORTS = (  # noqa: SIM905
    "airplane, animal, bear, bird, boat, bus, butterfly, cake, dog, dessert, fish, flower, food, "
    "fruit, insect, lizard, meal, monkey, sandwich, snake, truck, vegetable, vehicle, sports ball"
).split(", ")

# The text on these names is read, if they have this area. Each costs a run of the vision tower.
model.WITH_TEXT = (  # noqa: SIM905
    "banner, billboard, label, letters, logo, poster, scoreboard, sign, signboard, text, word, "
    "words, writing, license plate, stop sign, street sign"
).split(", ")
model.TEXT_AREA = 0.002
# A text is quoted if its tokens have this probability on average, and its first token the second.
# That is lower, since "OPEN", "Open" and "open" share it.
model.LEAST_TEXT = 0.6
model.LEAST_TEXT_START = 0.4
