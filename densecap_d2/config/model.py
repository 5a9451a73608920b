"""The keys of the backbones, and of the ROI head that every model has."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from .keys import Key, Kind, Section

_BACKBONES = ("vgg", "timm", "timm_fpn", "resnet", "resnet_fpn", "hub_vit", "dinov2")
_SOURCES_WITHOUT_OBJECTS = ("", "ImageContext", "RegionImageContext")


def read_by_backbones(*readers: str) -> Callable[[dict[str, Any]], bool]:
    """Return a `Key.matters` for a key that only these backbones, or a user's own, read."""
    others = [f"build_{name}_backbone" for name in _BACKBONES if name not in readers]
    return lambda values: values["MODEL.BACKBONE.NAME"] not in others


def share_weights(decoder: str, other: str) -> bool:
    """Tell whether models with these two values of DECODER.NAME have the same weights."""
    return decoder == other or {decoder, other} == {"GroundedDecoder", "LanguageModelDecoder"}


def _unless_context_is(*sources: str) -> Callable[[dict[str, Any]], bool]:
    return lambda values: values["MODEL.DENSECAP.CONTEXT.SOURCE"] not in sources


def _either_is_a_folder(trained: str, now: str) -> bool:
    """Tell whether either name is a folder, which is trusted to hold a copy of the hub's model."""
    return any(name.startswith(("/", ".")) or Path(name).is_dir() for name in (trained, now))


def _is_turned_on(trained: bool, now: bool) -> bool:
    """Allow adding an optional layer, which loads as zeros if the weights lack it."""
    return now


backbone = Section("MODEL.BACKBONE", Kind.TRAINING | Kind.AT_START)
# What a new model's backbone starts from: "imagenet" for the architecture's usual weights, a timm
# model's name, a file or URL, or "" for random weights.
backbone.WEIGHTS = "imagenet"
# Whether to normalise pixels as those weights were trained. If not, or if the weights do not tell,
# MODEL.PIXEL_MEAN, MODEL.PIXEL_STD and INPUT.FORMAT apply. Checkpoints keep the result.
backbone.PIXELS_FROM_WEIGHTS = True

# For build_vgg_backbone, whose output is "conv5".
vgg = Section("MODEL.VGG", matters=read_by_backbones("vgg"))
# The number of channels in each stage.
vgg.WIDTHS = [64, 128, 256, 512, 512]
# The number of convolutions in each stage.
vgg.DEPTHS = [2, 2, 3, 3, 3]
# Factors for the outputs of conv5, fc6 and fc7, where a run starts from torchvision's or timm's
# weights. A ReLU network computes the same at any scale, but its layers learn at other speeds. The
# papers' rates are for Caffe's weights, whose activations are far larger.
vgg.GAINS = Key((1.0, 1.0, 1.0), Kind.TRAINING | Kind.AT_START)

# For build_timm_backbone and build_timm_fpn_backbone.
timm = Section("MODEL.TIMM", matters=read_by_backbones("timm", "timm_fpn"))
# Any convolutional model of timm. The part after the dot only names its pretrained weights.
timm.NAME = Key("resnet18.a1_in1k", harmless=lambda a, b: a.split(".")[0] == b.split(".")[0])
# The strides of the feature maps to use. They are named "stride16" and so on, and the FPN adds
# "p4".
timm.STRIDES = Key([16], harmless=lambda trained, now: sorted(trained) == sorted(now))

# For build_hub_vit_backbone: a frozen vision transformer under a small trained neck, which has
# MODEL.FPN.OUT_CHANNELS channels. It brings its own pixel normalisation. Its outputs are "p4",
# "vit", "patches", "early" and "colour".
vit = Section("MODEL.VIT", matters=read_by_backbones("hub_vit"))
# The transformer's name on huggingface.co, or its folder.
vit.NAME = Key("facebook/dinov2-small", harmless=_either_is_a_folder)
# A commit of that model. "" is the latest or, for a shipped model's backbone, the pinned one.
vit.REVISION = ""
# The layers whose outputs the neck reads, counted from 1.
vit.LAYERS = [8, 12]
# Whether to compute in bfloat16 on a CPU or GPU that has it. That takes about half the time.
vit.BFLOAT16 = Key(False, Kind.FREE)
# The transformer sees each image made smaller by this factor: 1, 2, 4 or 8. The input can then be
# as large as a detector needs it.
vit.SHRINK = 1
# The number of 3 x 3 convolutions in the neck.
vit.NECK_BLOCKS = 2
# Whether the neck also reads the "colour" map, so that it can learn which object has which colour.
vit.NECK_COLOUR = Key(False, harmless=_is_turned_on)

# For build_dinov2_backbone, which "starter" uses. It is build_hub_vit_backbone with these keys, and
# with the output "vit" renamed to "dinov2". The config must give RGB with ImageNet's normalisation.
dinov2 = Section("MODEL.DINOV2", matters=read_by_backbones("dinov2"))
dinov2.NAME = Key("facebook/dinov2-small", harmless=_either_is_a_folder)
dinov2.WIDTH = 384
dinov2.LAYERS = [8, 12]
dinov2.NECK_BLOCKS = 2
dinov2.NECK_COLOUR = Key(False, harmless=_is_turned_on)

rpn = Section("MODEL.RPN")
# CaffeRPN's NMS threshold in training. Its MODEL.RPN.NMS_THRESH applies only to prediction.
rpn.NMS_THRESH_TRAIN = Key(0.7, Kind.TRAINING)

head = Section("MODEL.DENSECAP")
# D: the size of a region's code V, of a word's embedding and of every LSTM's state.
head.DIM = 512
# The dropout rate after fc6 and fc7, whose size is MODEL.ROI_BOX_HEAD.FC_DIM.
head.DROPOUT = Key(0.5, Kind.TRAINING)
# Whether to layer-normalise fc6 and fc7, so that a few regions' codes cannot dwarf all others.
head.LAYER_NORM = False
# Whether to batch-normalise the codes. Under AdamW they can otherwise grow until the LSTMs
# saturate.
head.NORMALIZE_CODES = False
# More feature maps that describe a region, as pairs of a map's name and a number n. Each map is
# averaged over an n x n grid on the region, and joins the input of fc6 and of fc8.
head.EXTRA_FEATURES = []
# Which of those maps also reach the word classifier directly, through one linear layer. That helps
# with colours, which are few among the words, so that an LSTM is slow to learn to carry them.
head.HINT_FEATURES = Key([], harmless=lambda trained, now: set(trained) <= set(now))
# The new weights of fc8, the scorer, the context source and the LSTM decoder are drawn from
# N(0, INIT_STD^2). With 0, each layer keeps PyTorch's initialisation.
head.INIT_STD = Key(0.01, Kind.TRAINING | Kind.AT_START)
# The bias that the LSTM decoder's forget gates start with. At the papers' 0, each word halves what
# the LSTMs remember of the region, which slows a short run. At 2 they keep nine tenths.
head.FORGET_BIAS = Key(0.0, Kind.TRAINING | Kind.AT_START)
# Where the box comes from: "region" (baseline), "shared" (S-LSTM), "shared_concat" (SC-LSTM) or
# "twin" (T-LSTM).
head.BOX_FROM = "twin"
# The weight of the region-or-background loss, which the papers call alpha. The caption loss has
# weight 1, and the box loss MODEL.ROI_BOX_HEAD.BBOX_REG_LOSS_WEIGHT.
head.DETECTION_LOSS_WEIGHT = Key(0.1, Kind.TRAINING)
# Whether a proposal draws its phrase at random where several phrases share a box. Detectron2's own
# matcher always takes the first, so that the others are never learned.
head.FAIR_MATCHING = Key(True, Kind.TRAINING)
# Whether the score learns how well a proposal overlaps its region, in place of yes or no. Its
# target then rises from 0 at IoU 0.25 to 1 at 0.75, as does the share of the metric's thresholds
# passed.
head.GRADED_SCORES = Key(False, Kind.TRAINING)
# A weight for each training set, for sets that each label only some kinds of region. Each set then
# teaches a graded score of its own, and a region's score is the weighted mean of those.
head.SOURCE_WEIGHTS = Key([], harmless=lambda trained, now: len(trained) == len(now))
# Scores are multiplied by the box's share of the image's area, raised to this power. Detection
# datasets label every small thing, whereas people describe the large ones first.
head.SIZE_EXPONENT = Key(0.0, Kind.PREDICTING)
# Decoding stops after this many tokens, the end token included.
head.MAX_TOKENS = Key(15, Kind.PREDICTING | Kind.NOT_STORED)
# Whether a caption may hold <unk>, as in the papers. If not, the next best word is taken.
head.EMIT_UNKNOWN = Key(True, Kind.PREDICTING | Kind.NOT_STORED)
# This is subtracted from the end token's log-probability, so a higher value gives longer captions.
head.END_PENALTY = Key(0.0, Kind.PREDICTING | Kind.NOT_STORED)
# The width of the beam search. 1 is greedy decoding, as in the papers.
head.BEAM_SIZE = Key(1, Kind.PREDICTING | Kind.NOT_STORED)
# Whether a region with an empty caption has its box refined. The JIVC authors' code leaves it.
head.MOVE_EMPTY = Key(True, Kind.PREDICTING | Kind.NOT_STORED)
# Your own keys under MODEL that may differ from those that the weights were trained with, such as
# "MODEL.MY_PART.THRESHOLD" or "MODEL.MY_PART.*".
head.FREE_KEYS = Key([], Kind.FREE | Kind.READ_EACH_CALL | Kind.NOT_STORED)

encoder = Section("MODEL.DENSECAP.ENCODER")
# Any name in ENCODER_REGISTRY. The papers' encoder is fc6 to fc8.
encoder.NAME = "FCEncoder"

decoder = Section("MODEL.DENSECAP.DECODER")
# Any name in DECODER_REGISTRY, which builds a DenseCapRCNN. Or one of "NamingDecoder" (general),
# "GroundedDecoder" (cocg) and "LanguageModelDecoder" (detailed), which build an EverydayRCNN.
decoder.NAME = Key("LSTMDecoder", Kind.NOT_STORED, harmless=share_weights)
# A config file or an override may put any keys here, for a decoder of your own.
decoder.OPTIONS = CfgNode(new_allowed=True)

context = Section("MODEL.DENSECAP.CONTEXT")
# Where the context vector C comes from: "" for none, "ImageContext", "RegionImageContext",
# "MaxPoolContext", "ObjectLSTMContext", or any other name in CONTEXT_REGISTRY.
context.SOURCE = ""
# How C enters the decoder: "" without context, "guidance", or "early_" or "late_" followed by
# "concat", "sum" or "product".
context.ENTRY = ""
# Whether guidance also reaches the location LSTM. Where that matters, it changes a tensor's shape.
context.GUIDE_LOCATION = Key(True, Kind.FREE)
# The most context objects to read for each image. The whole image counts as the first.
context.NUM_OBJECTS = Key(10, Kind.FREE | Kind.RECALLED)
# The order in which they are read: "location", "area" or "confidence".
context.ORDER = Key(
    "location", matters=_unless_context_is(*_SOURCES_WITHOUT_OBJECTS, "MaxPoolContext")
)
# Whether an object's features include its location and size, which COCG calls l_j.
context.GEOMETRY = Key(True, matters=_unless_context_is(*_SOURCES_WITHOUT_OBJECTS))
# Whether they include the name of its class too, which is in neither paper.
context.CLASS_NAMES = Key(False, matters=_unless_context_is(*_SOURCES_WITHOUT_OBJECTS))

detector = Section("MODEL.DENSECAP.DETECTOR", Kind.FREE | Kind.RECALLED)
# The frozen detector of context objects: a config of Detectron2's model zoo or a config file
# (*.yaml), or a Hugging Face detection model's name or folder. "" if objects are always given.
detector.NAME = Key(
    "COCO-Detection/faster_rcnn_R_101_FPN_3x.yaml",
    Kind.RECALLED,
    # A model is trained on an open-vocabulary detector's embeddings, so that detector must stay.
    matters=lambda values: values["MODEL.DENSECAP.DETECTOR.OPEN_VOCABULARY"],
    harmless=_either_is_a_folder,
)
# A commit of a Hugging Face model. "" is the latest or, for a shipped model's, the pinned one.
detector.REVISION = ""
# Weights for a Detectron2 detector, in place of the zoo's or its config's.
detector.WEIGHTS = ""
# The short side of the detector's input, and the limit on its long side.
detector.MIN_SIZE = 800
detector.MAX_SIZE = 1333
# Only the detections that score above this are context objects.
detector.SCORE_THRESH = 0.3
# Whether a Hugging Face detector computes in bfloat16, on a CPU or GPU where that is fast.
detector.BFLOAT16 = False
# How many of the detector's best boxes are proposals too, beside the RPN's. The papers take none.
detector.PROPOSALS = 0
