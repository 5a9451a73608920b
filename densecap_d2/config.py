"""The options that this plugin adds to Detectron2's config."""

import math

import torch
from detectron2.config import CfgNode

# A placeholder dataset name, for DATASETS.TRAIN of a config that has no training data. It has
# registered metadata, because Detectron2's visualizers look that up.
NO_DATA = "densecap_regions"


def add_densecap_config(cfg: CfgNode) -> None:
    """Add the dense-captioning options to `cfg`, and pick CUDA only where there is a GPU."""
    cfg.MODEL.DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
    if cfg.MODEL.DEVICE == "cpu":  # Workers keep a GPU fed. Here they would take the model's cores.
        cfg.DATALOADER.NUM_WORKERS = 0
    # The share of the images that RandomSubsetTrainingSampler trains on. Detectron2 reads this key,
    # but does not define it.
    cfg.DATALOADER.RANDOM_SUBSET_RATIO = 1.0

    # What a new model's backbone starts from: "imagenet" for the architecture's usual weights, a
    # timm model's name, a file or URL, or "" for random weights. Only training reads them.
    cfg.MODEL.BACKBONE.WEIGHTS = "imagenet"
    # Normalise pixels as those weights were trained. If False, or if the weights do not tell,
    # MODEL.PIXEL_MEAN, MODEL.PIXEL_STD and INPUT.FORMAT apply. Checkpoints keep the result.
    cfg.MODEL.BACKBONE.PIXELS_FROM_WEIGHTS = True

    # build_vgg_backbone: channels and convolutions in each stage. The output is "conv5".
    cfg.MODEL.VGG = CfgNode()
    cfg.MODEL.VGG.WIDTHS = [64, 128, 256, 512, 512]
    cfg.MODEL.VGG.DEPTHS = [2, 2, 3, 3, 3]

    # build_timm_backbone, build_timm_fpn_backbone: any convolutional model of timm, and which of
    # its feature maps to use. They are named "stride16" and so on, and the FPN adds "p4".
    cfg.MODEL.TIMM = CfgNode()
    cfg.MODEL.TIMM.NAME = "resnet18.a1_in1k"
    cfg.MODEL.TIMM.STRIDES = [16]

    # build_hub_vit_backbone: a frozen vision transformer from huggingface.co or a folder, the
    # layers to read, and the 3 x 3 convolutions of the neck, which has MODEL.FPN.OUT_CHANNELS
    # channels. It always brings its own normalisation. The outputs are "p4", "vit", "patches" and
    # "colour".
    cfg.MODEL.VIT = CfgNode()
    cfg.MODEL.VIT.NAME = "facebook/dinov2-small"
    # A commit of that model. "" is the latest or, for a shipped model's backbone, the pinned one.
    cfg.MODEL.VIT.REVISION = ""
    cfg.MODEL.VIT.LAYERS = [8, 12]
    # Compute in bfloat16 on a CPU or GPU that has it. That takes about half the time.
    cfg.MODEL.VIT.BFLOAT16 = False
    # The transformer sees each image made smaller by this factor: 1, 2, 4 or 8. The input can then
    # be as large as a detector needs it.
    cfg.MODEL.VIT.SHRINK = 1
    cfg.MODEL.VIT.NECK_BLOCKS = 2
    # Whether the "colour" map is an input to the neck too, so that the neck can learn which object
    # each colour belongs to.
    cfg.MODEL.VIT.NECK_COLOUR = False

    # build_dinov2_backbone, which the shipped "starter" model uses, is build_hub_vit_backbone with
    # its options under MODEL.DINOV2, and with the output "vit" renamed to "dinov2".
    # It takes its normalisation from the config, which must be RGB with ImageNet's values.
    cfg.MODEL.DINOV2 = CfgNode()
    cfg.MODEL.DINOV2.NAME = "facebook/dinov2-small"
    cfg.MODEL.DINOV2.WIDTH = 384
    cfg.MODEL.DINOV2.LAYERS = [8, 12]
    cfg.MODEL.DINOV2.NECK_BLOCKS = 2
    cfg.MODEL.DINOV2.NECK_COLOUR = False

    # CaffeRPN's NMS threshold in training. Its MODEL.RPN.NMS_THRESH applies only to prediction.
    cfg.MODEL.RPN.NMS_THRESH_TRAIN = 0.7

    head = cfg.MODEL.DENSECAP = CfgNode()
    # D: the size of the region code V, the word embedding and every LSTM.
    head.DIM = 512
    # Dropout after fc6 and fc7, whose size is MODEL.ROI_BOX_HEAD.FC_DIM.
    head.DROPOUT = 0.5
    # Layer-normalise fc6 and fc7, so that a few regions' codes cannot dwarf all others.
    head.LAYER_NORM = False
    # Batch-normalise the codes. Under AdamW they can otherwise grow until LSTM gates saturate.
    head.NORMALIZE_CODES = False
    # More feature maps that describe a region, as (name, n). Each is averaged over an n x n grid
    # on the region, and joins the input of fc6 and of fc8.
    head.EXTRA_FEATURES = []
    # Which of those also reach the word classifier directly, through one linear layer. Colours are
    # few among the words, and an LSTM is slow to learn to carry them.
    head.HINT_FEATURES = []
    # The new weights of fc8, the scorer, the context source and the LSTM decoder are drawn from
    # N(0, INIT_STD^2). 0 keeps each layer's own way.
    head.INIT_STD = 0.01
    # The bias that the LSTM decoder's forget gates start with. At the papers' 0 each word halves
    # what the LSTMs remember of the region, which slows a short run; 2 keeps nine tenths.
    head.FORGET_BIAS = 0.0
    # Where the box comes from: "region" (baseline), "shared" (S-LSTM), "shared_concat" (SC-LSTM)
    # or "twin" (T-LSTM).
    head.BOX_FROM = "twin"
    # Alpha: the weight of the region-or-background loss. The caption loss has weight 1, and the
    # box loss MODEL.ROI_BOX_HEAD.BBOX_REG_LOSS_WEIGHT.
    head.DETECTION_LOSS_WEIGHT = 0.1
    # Where several phrases share a box, each proposal on it draws one at random. Detectron2's own
    # matcher, which False gives, always takes the first, so that the others are never learned.
    head.FAIR_MATCHING = True
    # Teach the score how well a proposal overlaps its region, in place of yes or no: the target
    # rises from 0 at IoU 0.25 to 1 at 0.75, as the share of the metric's thresholds that it passes.
    head.GRADED_SCORES = False
    # For training sets that each label only some kinds of region: a weight for each. Each set then
    # teaches a graded score of its own, and a region's score is their weighted mean.
    head.SOURCE_WEIGHTS = []
    # Scores are multiplied by the box's share of the picture, to this power. Data for detection
    # labels each small thing, where people describe the large ones first.
    head.SIZE_EXPONENT = 0.0
    # Decoding stops after this many tokens, the end token included.
    head.MAX_TOKENS = 15
    # Whether a caption may hold <unk>, as in the papers. If not, the next best word stands in.
    head.EMIT_UNKNOWN = True
    # Taken off the end token's log-probability when a word is chosen, so that captions say more.
    head.END_PENALTY = 0.0
    # 1 is greedy decoding, as in the papers.
    head.BEAM_SIZE = 1
    # Whether a region with an empty caption gets its box offset. The JIVC authors' code gives none.
    head.MOVE_EMPTY = True

    # More keys under MODEL that may differ from those that the weights were trained with, such as
    # "MODEL.MY_PART.THRESHOLD" or "MODEL.MY_PART.*". checkpoint/design.py lists the usual ones.
    head.FREE_KEYS = []

    head.DECODER = CfgNode()
    # Any name in DECODER_REGISTRY.
    head.DECODER.NAME = "LSTMDecoder"
    # For NamingDecoder: how much SigLIP's own choice of a name counts, beside the learned one, for
    # a region that fills the picture. It counts less for smaller ones.
    head.DECODER.ZERO_SHOT_WEIGHT = 1.0
    # GroundedDecoder averages the learned and SigLIP's probabilities of the names. SigLIP's weight
    # is ZERO_SHOT_WEIGHT (from 0 to 1) times the region's share of the picture to this power.
    head.DECODER.ZERO_SHOT_AREA_POWER = 1.0
    # Names that count as one kind of thing, with the kind's own name first. A search for that finds
    # them all, and GroundedDecoder adds up their probabilities.
    head.DECODER.KINDS = [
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
    ]
    # For GroundedDecoder: a caption may mention a context object only if that scores above this.
    head.DECODER.MENTION_THRESH = 0.3
    # The decoder mentions one of those objects or none, whichever has the highest logit. This is
    # added to the objects' logits, so a higher value gives longer captions.
    head.DECODER.MENTION_BONUS = 0.0
    # Pairs of a name and the plainer one by which it is mentioned, as "dining table" and "table".
    head.DECODER.SHORT_NAMES = []
    # For a decoder of your own: a config file or an override may put any keys here.
    head.DECODER.OPTIONS = CfgNode(new_allowed=True)

    # How NamingDecoder and GroundedDecoder name a region.
    naming = head.NAMING = CfgNode()
    # Multiplies the attention logits of SigLIP's pooling head. At 1, a few patches that sum up the
    # whole picture would speak for every box that touches them.
    naming.SHARPNESS = 0.5
    # Turns the cosine between a region and a name into the logit from which training starts.
    naming.COSINE_SCALE = 30.0
    # For NamingDecoder: added to each name's learned probability, times the region's area squared,
    # so that SigLIP can choose a name that no label had.
    naming.FLOOR = 0.5
    # NamingDecoder may mention a name without a penalty if it is among this many of SigLIP's best
    # names for the region or for the whole picture.
    naming.IN_VIEW = 30
    # Any other name's log-probability is lowered by this factor times the gap between its SigLIP
    # logit and the lowest of those best names' logits. A high value leads to odd phrases.
    naming.DOUBT = 0.5
    # Whether captions are sentences, not short phrases. If so, none ends on a word such as "and",
    # and GroundedDecoder learns to say a second name that it has not detected, as in "the fence is
    # made of metal". `finetune` sets this for long labels.
    naming.SENTENCES = False
    # For GroundedDecoder, a region's detector embedding is a weighted mean of the detections'. The
    # weights are the softmax of each detection's logit plus this factor times its IoU with the box.
    naming.LOGITS_PER_IOU = 15.0
    # One input of GroundedDecoder's scorer is the name's best logit among the detections nested
    # with the region. Two boxes are nested if at least this share of either lies in the other.
    naming.NESTED = 0.7
    # Another input is the mean logit of this many of the picture's best detections. It serves as a
    # baseline, since all logits are lower in a blurred photo.
    naming.BEST_DETECTIONS = 20
    # GroundedDecoder scales down the offsets of a box that already matches a detection. The factor
    # falls from 1 at the first of these IoUs to 0 at the second.
    naming.ANCHOR_IOUS = (0.7, 0.95)

    # How they train.
    learning = naming.TRAINING = CfgNode()
    # The weights of the losses for names, for phrases without pictures, and for mentions.
    learning.NAME_LOSS_WEIGHT = 0.5
    learning.PHRASE_LOSS_WEIGHT = 0.5
    learning.MENTION_LOSS_WEIGHT = 0.5
    # Each step also trains on this many lines of INPUT.DENSECAP.PHRASES, whose text embeddings
    # replace the regions' embeddings. Noise of this norm is added to those unit vectors, so that
    # the LSTM cannot read the exact words from them.
    learning.PHRASES_PER_STEP = 48
    learning.PHRASE_NOISE = 1.5
    # The share of regions that train without their code and context, as those phrases do.
    learning.BLIND_SHARE = 0.1
    # At each step, the embedding of a name that fine-tuning added moves this share of the way to a
    # target, which is computed from the regions that are labelled with that name.
    learning.IMPRINT_RATE = 0.1
    # The target is the mean embedding of the older names, weighted by their probabilities for those
    # regions, plus this factor times the regions' own embeddings.
    learning.OWN_LOOK = 0.15
    # For GroundedDecoder: the weight of a loss that keeps the names of background proposals as
    # they were at the run's first step, so that few labels do not displace the rest. `finetune`
    # sets it.
    learning.KEEP_NAMES_WEIGHT = 0.0
    # The target score of a rightly named box is 0 up to the first IoU, and 1 from the second.
    learning.QUALITY_IOUS = (0.35, 0.8)

    # For LanguageModelDecoder: any model with a chat template that transformers loads as
    # image-text-to-text, by its name on huggingface.co or its folder.
    writer = head.LANGUAGE_MODEL = CfgNode()
    writer.NAME = "HuggingFaceTB/SmolVLM-500M-Instruct"
    # A commit of that model. "" is the latest or, for the default, the pinned one.
    writer.REVISION = ""
    # Compute in bfloat16 on a CPU or GPU that has it.
    writer.BFLOAT16 = True
    # How many regions it words at once.
    writer.BATCH_SIZE = 6
    # What it is asked about a region, with the region's name in the place of {name},
    writer.PROMPT = (
        "Write a one-sentence caption that says what the {name} in this photo looks like."
    )
    # and about the whole picture.
    writer.PICTURE_PROMPT = "Write one short sentence of alt text for this photo."
    # It sees a region with this share of the box's width and height added on each side.
    writer.MARGIN = 0.12
    # A region's sentence begins with an article, at most so many of these words, and the name.
    writer.MOST_ADJECTIVES = 3
    writer.ADJECTIVES = (  # noqa: SIM905
        "black blue brown gold gray green orange pink purple red silver tan white yellow dark "
        "light bright colorful striped clear large small tall long short round young old empty "
        "open wooden metal plastic glass paper leather brick stone cloudy snowy grassy sandy"
    ).split()
    # It never says these, which lead to comparisons and guesses.
    writer.AVOID = ["looks like", "looks to", "appears to", "seems to", "likely", "possibly"]
    # A sentence may not end before MIN_WORDS words, unless it quotes a text. Writing stops after
    # MAX_TOKENS tokens, and the unfinished last clause is then dropped.
    writer.MIN_WORDS = 5
    writer.MAX_TOKENS = 32
    # A sentence is cut before the first clause that names an absent object. An object is absent if
    # the detector's best logit for its name, anywhere in the picture, is under this value.
    writer.ABSENT_LOGIT = -4.0
    # The plain caption stands in if the geometric mean of the tokens' probabilities is under this.
    # On val, a higher value removed as many true sentences as false ones.
    writer.LEAST_FLUENCY = 0.25

    # A search looks at each picture's best so many proposals, after NMS at this IoU.
    head.SEARCH = CfgNode()
    head.SEARCH.CANDIDATES = 50
    head.SEARCH.CANDIDATE_NMS = 0.6
    # The rest is for NamingDecoder and GroundedDecoder, which keep so many names of each candidate.
    head.SEARCH.NAMES_KEPT = 16
    # A region matches a name in the query if its score times its probability of having that name is
    # above this value.
    head.SEARCH.LEAST_CHANCE = 0.15
    # In a search for a specific name such as "man", the other names of its kind, such as "woman",
    # compete with it. The kind's general name, "person", competes with only this weight.
    head.SEARCH.KIND_SHARE = 0.15
    # The whole picture's share in the embedding with which SigLIP compares a text.
    head.SEARCH.PICTURE_SHARE = 0.3
    # SigLIP's logit for the query is lowered by this share of the log-sum-exp of the region's
    # logits for all names, so that a region which clearly shows something else ranks lower.
    head.SEARCH.RIVALS_SHARE = 0.6
    # A query may add a detail to a name, as "a wet dog" does. The logit that the detail is true is
    # the weight times how much the detail raises SigLIP's logit for the region, plus the bias.
    head.SEARCH.DETAIL_WEIGHT = 0.7
    head.SEARCH.DETAIL_BIAS = 1.5
    # The logit that a colour in the query is true is the weight times the logit that the region's
    # hint (see HINT_FEATURES) gives that colour's word, plus the bias.
    head.SEARCH.COLOUR_WEIGHT = 2.0
    head.SEARCH.COLOUR_BIAS = -0.5
    # The rest is for GroundedDecoder. How much the detector's logits count towards being a hit,
    head.SEARCH.DETECTOR_WEIGHT = 0.3
    # and a constant that is added when a region is scored by the query's text instead of by a class
    # name in it. A region gets the higher of those two scores.
    head.SEARCH.TEXT_BIAS = 0.5
    # A picture's boxes are ranked for a text by the detector's logit, plus PLACE_BY_SIGLIP times
    # SigLIP's logit, plus PLACE_BY_SCORE times the log of the region's score. Each box's search
    # score is lowered by PLACE_WEIGHT times its gap to the best box in that sum.
    head.SEARCH.PLACE_BY_SIGLIP = 0.2
    head.SEARCH.PLACE_BY_SCORE = 0.3
    head.SEARCH.PLACE_WEIGHT = 2.0

    head.CONTEXT = CfgNode()
    # C: "" for none, "ImageContext", "RegionImageContext", "MaxPoolContext", "ObjectLSTMContext",
    # or any other name in CONTEXT_REGISTRY.
    head.CONTEXT.SOURCE = ""
    # How C enters the decoder: "" without context, "guidance", or "early_" or "late_" followed by
    # "concat", "sum" or "product".
    head.CONTEXT.ENTRY = ""
    # Whether guidance also reaches the location LSTM.
    head.CONTEXT.GUIDE_LOCATION = True
    # The most context objects to read for each image. The whole image counts as the first.
    head.CONTEXT.NUM_OBJECTS = 10
    # The order in which they are read: "location", "area" or "confidence".
    head.CONTEXT.ORDER = "location"
    # Whether an object's features include its location and size, l_j.
    head.CONTEXT.GEOMETRY = True
    # Whether they include the name of its class too, which is in neither paper.
    head.CONTEXT.CLASS_NAMES = False

    head.DETECTOR = CfgNode()
    # The frozen detector of context objects: a config of Detectron2's model zoo or a config file
    # (*.yaml), or a Hugging Face detection model's name or folder. "" if objects are always given.
    head.DETECTOR.NAME = "COCO-Detection/faster_rcnn_R_101_FPN_3x.yaml"
    # A commit of a Hugging Face model. "" is the latest or, for a shipped model's, the pinned one.
    head.DETECTOR.REVISION = ""
    # Weights for a Detectron2 detector, in place of the zoo's or its config's.
    head.DETECTOR.WEIGHTS = ""
    # The short side of the detector's input, and the limit on the long side.
    head.DETECTOR.MIN_SIZE = 800
    head.DETECTOR.MAX_SIZE = 1333
    # Detections count above this score.
    head.DETECTOR.SCORE_THRESH = 0.3
    # Whether a Hugging Face detector computes in bfloat16, on a CPU or GPU where that is fast.
    head.DETECTOR.BFLOAT16 = False
    # How many of its best boxes are proposals too, beside the RPN's. The papers take none.
    head.DETECTOR.PROPOSALS = 0
    # Whether it is an OWL-ViT, which looks for the names of a GroundedDecoder. That has a size of
    # its own and no threshold, so the two keys below take the place of the sizes and SCORE_THRESH.
    head.DETECTOR.OPEN_VOCABULARY = False
    # Its boxes are ranked by their best name's probability times their area to this power,
    head.DETECTOR.SIZE_EXPONENT = 0.25
    # and one that overlaps a better one by more than this IoU comes last.
    head.DETECTOR.NMS_THRESH = 0.7

    data = cfg.INPUT.DENSECAP = CfgNode()
    # How a phrase becomes words: "unicode" keeps letters of any script, "ascii" is the papers'.
    data.TOKENIZER = "unicode"
    # Training leaves out regions with longer phrases.
    data.MAX_WORDS = 10
    # Boxes that reach the image's right or bottom edge, or cross any edge: "clip" or "drop".
    data.EDGE_BOXES = "clip"
    # Whether a label's x + width is the last pixel inside its box, as in the JIVC authors' code.
    # Boxes are then a pixel larger in training, and the evaluator takes that pixel off again.
    data.INCLUSIVE_CORNERS = False
    # The vocabulary is <unk> and the commonest training words: at most this many together,
    data.VOCABULARY_SIZE = 10000
    # each seen at least this often.
    data.MIN_WORD_COUNT = 1
    # For NamingDecoder, text files with one entry on each line, and no pictures: names of things,
    # which it can then say, and phrases, from which it learns words and their order.
    data.NAMES = ""
    data.PHRASES = ""
    # Whether a horizontal flip swaps the words "left" and "right".
    data.FLIP_WORDS = True
    # COCO instances files, whose true boxes replace detected objects (COCG&GT).
    data.COCO_OBJECTS = []

    # "SGD" or "AdamW". SOLVER.CLIP_GRADIENTS.CLIP_TYPE also takes "full_model", the global norm.
    cfg.SOLVER.OPTIMIZER = "SGD"
    # The trunk is the backbone without its FPN. Its first MODEL.BACKBONE.FREEZE_AT stages never
    # train; the rest train from this step on (-1 for never), at this multiple of the rate.
    cfg.SOLVER.UNFREEZE_TRUNK_AT = 0
    cfg.SOLVER.TRUNK_LR_FACTOR = 1.0
    # The multiple of the rate for the context source and the decoder.
    cfg.SOLVER.DECODER_LR_FACTOR = 1.0
    # The multiple of the rate for the RPN's objectness layer. Caffe trains two logits for each
    # anchor, whose difference moves twice as fast as Detectron2's single logit.
    cfg.SOLVER.OBJECTNESS_LR_FACTOR = 1.0
    # A folder in which to keep the features of a trunk that never trains, or "". It pays when
    # images come back unchanged: with flips, but without random sizes or crops.
    cfg.SOLVER.FEATURE_CACHE = ""
    # Steps that begin a new stage: the rate returns to BASE_LR, and momentum is cleared.
    cfg.SOLVER.RESTARTS = ()
    # How many of its latest numbered checkpoints a run keeps, or 0 for all. The best and the final
    # model are kept besides.
    cfg.SOLVER.CHECKPOINTS_KEPT = 3
    # Modules that never train, such as "proposal_generator".
    cfg.SOLVER.FROZEN_MODULES = []
    # Modules that a warm start does not take from MODEL.WEIGHTS, such as "roi_heads".
    cfg.SOLVER.FRESH_MODULES = []

    # How the evaluator scores: "jivc", "fcln" or "plain".
    cfg.TEST.PROTOCOL = "plain"
    # The arithmetic of predicting: "float32", or "auto" for bfloat16 on a GPU that has it.
    # Evaluation takes "auto" as "float32", unless MODEL.VIT.BFLOAT16 is on.
    cfg.TEST.PRECISION = "auto"
    # Evaluate captions alone: the model is given the true boxes, and only METEOR is reported.
    cfg.TEST.TRUE_BOXES = False

    # What `predict` and `DenseCaptioner` show unless they are asked for something else.
    shown = cfg.TEST.SHOWN = CfgNode()
    # At most this many regions, each with more than this score.
    shown.REGIONS = 8
    shown.SCORE_THRESH = 0.5
    # Leave out regions that repeat a higher-scoring one, by the rules below. This still applies if
    # the caller passes `top_k`, but not with `score_thresh`, `nms_thresh` or `keep_all`.
    shown.DISTINCT = False
    # A region does so if it overlaps the better one by more than this IoU.
    shown.SAME_PLACE = 0.4
    # It is also a repeat if both captions have the same subject, more than the share NESTED of
    # either box lies in the other, and its score is at most NESTED_SCORE times the other's. A
    # search drops hits by this rule too, but without comparing subjects.
    shown.NESTED = 0.6
    shown.NESTED_SCORE = 1.0
    # It is also a repeat if MOST_OF_A_KIND better regions with its subject are shown already or,
    # with UNIQUE_CAPTIONS, if one with exactly its caption is.
    shown.MOST_OF_A_KIND = 3
    shown.UNIQUE_CAPTIONS = True
    # A search returns the regions that score this or more.
    shown.SEARCH_THRESH = -math.inf
