"""The keys of `EverydayRCNN`. Those marked "cocg" also apply to `detailed`, but not to `general`.

A name is a class label, such as "fire hydrant". A mention is the second thing that a caption names,
such as the table in "a cup on the table".
"""

from .keys import Key, Kind, Section

detector = Section("MODEL.DENSECAP.DETECTOR", Kind.FREE | Kind.RECALLED)
# Whether the detector is an OWL-ViT that looks for the model's names, as cocg needs. It has an
# input size of its own and no threshold, so MIN_SIZE, MAX_SIZE and SCORE_THRESH do not apply to it.
detector.OPEN_VOCABULARY = False
# Its boxes are ranked by their best name's probability, times their area raised to this power.
detector.SIZE_EXPONENT = Key(0.25, Kind.PREDICTING | Kind.RECALLED)
# A box that overlaps a better one by more than this IoU is ranked last.
detector.NMS_THRESH = 0.7

decoder = Section("MODEL.DENSECAP.DECODER", Kind.PREDICTING)
# A region is named by a learned classifier and by SigLIP's zero-shot one. This is the weight of the
# second for a region that fills the image. It falls with the region's area. For cocg it is from 0
# to 1.
decoder.ZERO_SHOT_WEIGHT = 1.0
# cocg: that weight is multiplied by the region's share of the image's area, raised to this power.
decoder.ZERO_SHOT_AREA_POWER = 1.0
# Each line lists names that count as one kind of thing, with the kind's own name first. A search
# for that name finds them all, and cocg adds up their probabilities when it names a region.
decoder.KINDS = Key(
    [
        "person, man, woman, boy, girl, child, kid, baby, toddler, lady, guy, player, "
        "tennis player, baseball player, soccer player, batter, catcher, umpire, skier, "
        "snowboarder, surfer, skateboarder, skater, rider, cyclist, jockey, runner, swimmer, "
        "climber, worker, police officer, soldier, firefighter, chef, doctor, musician, dancer, "
        "astronaut, bride, pedestrian, spectator, human",
        "airplane, jet, jet plane, fighter jet, seaplane",
        "bear, grizzly, polar bear",
        "bird, duck, goose, seagull, gull, pigeon, parrot, swan, owl, eagle, crow, dove, heron",
        "boat, ship, sailboat, canoe, kayak, ferry, yacht, dinghy",
        "bottle, wine bottle, water bottle, beer bottle",
        "bus, school bus, doubledecker",
        "cake, birthday cake, chocolate cake, wedding cake, cupcake",
        "car, van, taxi, cab, suv, minivan, jeep, convertible",
        "cat, kitten",
        "chair, armchair, folding chair, swivel chair, deck chair, rocking chair",
        "clock, wall clock, alarm clock",
        "counter, countertop",
        "cow, calf, horned cow",
        "cup, mug, teacup",
        "dog, puppy, pugdog, bulldog, dalmatian, shepherd dog",
        "flower, rose, tulip, daisy, carnation, sunflower",
        "grass, lawn",
        "hat, cap, baseball cap, beanie, cowboy hat, sunhat",
        "horse, pony, foal",
        "jacket, coat, parka, ski parka, raincoat, blazer",
        "motorcycle, dirt bike, scooter, motor scooter",
        "oven, stove, range",
        "pants, jeans, trousers, jean, sweat pants",
        "pillow, cushion",
        "road, street, highway",
        "sandwich, burger, hamburger",
        "sheep, lamb, ram",
        "shirt, tshirt, polo shirt, blouse, jersey",
        "shoe, sneaker",
        "skis, ski",
        "sports ball, ball, baseball, tennis ball, soccer ball",
        "table, dining table, kitchen table, coffee table",
        "tree, palm tree",
        "truck, pickup truck, fire engine, trailer truck, garbage truck, tow truck",
        "tv, monitor",
        "water, sea, ocean, lake, river, pond",
        "wheel, tire",
    ],
    Kind.FREE,
)
# cocg: a caption may mention a context object only if that object scores above this.
decoder.MENTION_THRESH = 0.3
# cocg: this is added to each object's logit when the model chooses between mentioning one of them
# and none. A higher value gives longer captions.
decoder.MENTION_BONUS = 0.0
# cocg: pairs of a name and the plainer one by which it is mentioned, such as "dining table" and
# "table".
decoder.SHORT_NAMES = Key([], Kind.FREE)

naming = Section("MODEL.DENSECAP.NAMING")
# This multiplies the attention logits of SigLIP's pooling head. At 1, a few patches that summarise
# the whole image would dominate every box that touches them.
naming.SHARPNESS = 0.5
# The learned classifier's logits start as the cosine between region and name, times this.
naming.COSINE_SCALE = 30.0
# general: this, times the square of the region's share of the image, is added to each name's
# learned probability. SigLIP can then choose a name that was in no training label.
naming.FLOOR = Key(0.5, Kind.PREDICTING)
# general: a caption may mention a name without a penalty if it is among this many names that SigLIP
# ranks highest for the region, or for the whole image.
naming.IN_VIEW = Key(30, Kind.PREDICTING)
# general: the penalty for any other name is this factor times the amount by which its SigLIP logit
# falls short of those. A high value leads to odd phrases.
naming.DOUBT = Key(0.5, Kind.PREDICTING)
# Whether captions are sentences, not short phrases. If so, none ends on a word such as "and", and
# cocg learns to say a second name that it has not detected, as in "the fence is made of metal".
# `finetune` sets this for long labels.
naming.SENTENCES = Key(False, Kind.FREE)
# cocg: each region gets a weighted mean of the detections' embeddings. The weights are the softmax
# of each detection's logit plus this factor times its IoU with the region.
naming.LOGITS_PER_IOU = 15.0
# cocg: the scorer reads the best logit of the region's name among the detections that are nested
# with the region. Two boxes are nested if at least this share of either lies in the other.
naming.NESTED = 0.7
# cocg: the scorer also reads the mean logit of this many of the image's best detections. That is
# a baseline, since all logits are lower in a blurred photo.
naming.BEST_DETECTIONS = 20
# cocg: a box that already matches a detection is refined less. Its offsets are multiplied by a
# factor that falls from 1 at the first of these IoUs to 0 at the second.
naming.ANCHOR_IOUS = (0.7, 0.95)

training = Section("MODEL.DENSECAP.NAMING.TRAINING", Kind.TRAINING)
# The weights of the losses for names, for phrases without images, and for mentions.
training.NAME_LOSS_WEIGHT = 0.5
training.PHRASE_LOSS_WEIGHT = 0.5
training.MENTION_LOSS_WEIGHT = 0.5
# Each step also trains on this many lines of INPUT.DENSECAP.PHRASES. A line's text embedding takes
# the place of a region's embedding.
training.PHRASES_PER_STEP = 48
# Noise of this norm is added to that unit vector, so that the LSTM cannot read the words from it.
training.PHRASE_NOISE = 1.5
# This share of the regions trains without a code and a context, as those phrases do.
training.BLIND_SHARE = 0.1
# A name that fine-tuning adds has its embedding learned from the regions that are labelled with it.
# At each step, the embedding moves this share of the way to a target.
training.IMPRINT_RATE = 0.1
# The target is the mean embedding of the older names, weighted by their probabilities for those
# regions, plus this factor times the regions' own embeddings.
training.OWN_LOOK = 0.15
# cocg: the weight of a loss that keeps the names of background proposals as they were at the run's
# first step, so that a few new labels do not displace all other names. `finetune` sets it.
training.KEEP_NAMES_WEIGHT = 0.0
# cocg: the target score of a rightly named box is 0 up to the first IoU, and 1 from the second.
training.QUALITY_IOUS = (0.35, 0.8)

# For `detailed`.
writer = Section("MODEL.DENSECAP.LANGUAGE_MODEL", Kind.PREDICTING)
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

search = Section("MODEL.DENSECAP.SEARCH", Kind.PREDICTING)
# How many of its most probable names are stored with each region.
search.NAMES_KEPT = 16
# A region matches a name in the query if its score, times its probability of having that name, is
# above this value.
search.LEAST_CHANCE = 0.15
# In a search for a specific name such as "man", the other names of its kind, such as "woman",
# compete with it. The kind's general name, "person", competes with only this weight.
search.KIND_SHARE = 0.15
# SigLIP compares the query with a blend of the region's and the whole image's embeddings. This is
# the image's share in it.
search.PICTURE_SHARE = 0.3
# SigLIP's logit for the query is lowered by this share of the log-sum-exp of the region's logits
# for all names, so that a region which clearly shows something else ranks lower.
search.RIVALS_SHARE = 0.6
# A query may add a detail to a name, as "a wet dog" does. The logit that the detail is true is the
# weight times how much the detail raises SigLIP's logit for the region, plus the bias.
search.DETAIL_WEIGHT = 0.7
search.DETAIL_BIAS = 1.5
# The logit that a colour in the query is true is the weight times the logit that the region's
# HINT_FEATURES give that colour's word, plus the bias.
search.COLOUR_WEIGHT = 2.0
search.COLOUR_BIAS = -0.5
# cocg: the weight of the detector's logits in a region's search score.
search.DETECTOR_WEIGHT = 0.3
# cocg: a region is scored both by the name in the query and by the query's whole text, and gets the
# higher score. This constant is added to the second.
search.TEXT_BIAS = 0.5
# cocg: an image's boxes are ranked for a text by the detector's logit, plus PLACE_BY_SIGLIP times
# SigLIP's logit, plus PLACE_BY_SCORE times the log of the region's score. Each box's search score
# is lowered by PLACE_WEIGHT times its gap to the best box in that sum.
search.PLACE_BY_SIGLIP = 0.2
search.PLACE_BY_SCORE = 0.3
search.PLACE_WEIGHT = 2.0
