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

tiles = Section("MODEL.DENSECAP.TILES", Kind.FREE)
# A picture whose long side is more than this many times its short one is cut into tiles, since the
# networks find little in it whole. Set it to .inf for no tiles.
tiles.FROM_ASPECT = 1.95
# That ratio for a tile. It is stretched a little, so that the tiles just cover the picture.
tiles.ASPECT = 1.5
# The share of a tile that the next one covers too, up to 0.5.
tiles.OVERLAP = 0.5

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
# cocg: these names presume a gender or an age. One is given only if it has this share of all their
# probability, and the kind's own name is given otherwise.
decoder.PRESUMING = []
decoder.PRESUMING_SHARE = 0.75
# cocg: one of these names, such as "skier", replaces another of its kind if SigLIP gives it this
# share of that kind's probability. It says the sport, so its caption gets no word of NEEDS.
decoder.ROLES = Key([], Kind.PREDICTING | Kind.NOT_STORED)
decoder.ROLE_SHARE = Key(0.8, Kind.PREDICTING | Kind.NOT_STORED)
# Only a region with this share of the picture gets a role.
decoder.ROLE_AREA = Key(0.02, Kind.PREDICTING | Kind.NOT_STORED)
# cocg: a region with one of these names mentions a person or nothing, and never a cat that it pets.
decoder.HUMAN_PARTS = Key([], Kind.PREDICTING | Kind.NOT_STORED)
# cocg: if this lists any kinds, a person can be "on" or "riding" only those, and not a pizza.
decoder.SUPPORTS = Key([], Kind.PREDICTING | Kind.NOT_STORED)
# cocg: if this lists any kinds, only those can be "held by" someone, and not a flag behind them.
decoder.HAND_HELD = Key([], Kind.PREDICTING | Kind.NOT_STORED)
# cocg: a caption may mention a context object only if that object scores above this.
decoder.MENTION_THRESH = 0.3
# cocg: this is added to each object's logit when the model chooses between mentioning one of them
# and none. A higher value gives longer captions.
decoder.MENTION_BONUS = 0.0
# A caption gets a colour, or a verb in -ing, only if that word has this probability. Higher values
# give fewer details, and truer ones. `finetune` sets both to 0.
decoder.COLOUR_THRESH = Key(0.0, Kind.PREDICTING | Kind.NOT_STORED)
decoder.VERB_THRESH = Key(0.0, Kind.PREDICTING | Kind.NOT_STORED)
# These kinds get no colour, as their boxes mostly show other things, glare or shade.
decoder.WITHOUT_COLOUR = Key([], Kind.PREDICTING | Kind.NOT_STORED)
# cocg: a colour is said only if this share of the box's pixels can pass for it.
decoder.LEAST_HUE = Key(0.0, Kind.PREDICTING | Kind.NOT_STORED)
# cocg: pairs of a word and some names or kinds, such as "tennis" and "racket, tennis racket". The
# word is said only of a region that has such a context object within reach.
decoder.NEEDS = Key([], Kind.PREDICTING | Kind.NOT_STORED)
# That object must score above the first value. The gap between the boxes must be less than the
# second times the region's longer side.
decoder.NEED_THRESH = Key(0.1, Kind.PREDICTING | Kind.NOT_STORED)
decoder.REACH = Key(0.5, Kind.PREDICTING | Kind.NOT_STORED)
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
naming.IN_VIEW = Key(30, Kind.PREDICTING | Kind.NOT_STORED)
# general: the penalty for any other name is this factor times the amount by which its SigLIP logit
# falls short of those. A high value leads to odd phrases.
naming.DOUBT = Key(0.5, Kind.PREDICTING | Kind.NOT_STORED)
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
# cocg: whether the name that SigLIP gives the whole image goes to the object that shows it best, if
# that name is more probable than the object's own. `finetune` turns this off.
naming.NAME_SUBJECT = Key(False, Kind.PREDICTING)
# cocg: above this probability, that name replaces even a more probable one, such as "truck" for a
# limousine.
naming.SUBJECT_THRESH = Key(0.65, Kind.PREDICTING)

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
