"""The keys for the training data, the solver, evaluation, and what users are shown."""

import math

from .keys import Key, Kind, Section

loader = Section("DATALOADER", Kind.TRAINING)
# The share of the images that RandomSubsetTrainingSampler trains on. Detectron2 reads this key, but
# does not define it.
loader.RANDOM_SUBSET_RATIO = 1.0

data = Section("INPUT.DENSECAP", Kind.TRAINING)
# How a phrase is split into words: "unicode" keeps letters of any script, "ascii" is the papers'.
data.TOKENIZER = "unicode"
# Training leaves out the regions whose phrases have more words than this.
data.MAX_WORDS = 10
# What to do with boxes that cross an edge of the image, or reach its right or bottom edge: "clip"
# or "drop".
data.EDGE_BOXES = "clip"
# Whether a label's x + width is the last pixel inside its box, as in the JIVC authors' code. Boxes
# are then a pixel larger in training, and the evaluator takes that pixel off again.
data.INCLUSIVE_CORNERS = Key(False, Kind.TRAINING | Kind.RECALLED)
# The vocabulary has at most this many entries: <unk> and the commonest training words.
data.VOCABULARY_SIZE = 10000
# A word must occur at least this often in the training phrases to be in the vocabulary.
data.MIN_WORD_COUNT = 1
# For cocg and general: a text file with a class name on each line, which the model can then say.
data.NAMES = ""
# For the same: a text file with a phrase on each line, from which it learns words and their order.
data.PHRASES = ""
# Whether a horizontal flip swaps the words "left" and "right".
data.FLIP_WORDS = True
# COCO instances files, whose true boxes replace the detected objects, as in COCG&GT.
data.COCO_OBJECTS = Key([], Kind.TRAINING | Kind.RECALLED)

solver = Section("SOLVER", Kind.TRAINING)
# "SGD" or "AdamW". For either, CLIP_GRADIENTS.CLIP_TYPE may be "full_model", for the global norm.
solver.OPTIMIZER = Key("SGD", Kind.FIXED)
# The step from which the trunk trains, or -1 for never. The trunk is the backbone without its FPN.
# Its first MODEL.BACKBONE.FREEZE_AT stages never train.
solver.UNFREEZE_TRUNK_AT = Key(0, Kind.STEPS)
# The trunk's learning rate, as a multiple of BASE_LR.
solver.TRUNK_LR_FACTOR = 1.0
# The learning rate of the context source and the decoder, as a multiple of BASE_LR.
solver.DECODER_LR_FACTOR = 1.0
# The learning rate of the RPN's objectness layer, as a multiple of BASE_LR. Caffe trains two logits
# for each anchor, whose difference moves twice as fast as Detectron2's single logit.
solver.OBJECTNESS_LR_FACTOR = 1.0
# The steps that begin a new stage, at which the rate returns to BASE_LR and momentum is cleared.
solver.RESTARTS = Key((), Kind.STEPS)
# The modules that never train, such as "proposal_generator".
solver.FROZEN_MODULES = Key([], Kind.FIXED)
# The modules that a warm start does not take from MODEL.WEIGHTS, such as "roi_heads".
solver.FRESH_MODULES = Key([], Kind.AT_START)
# A folder in which to keep the features of a trunk that never trains, or "" for none. That saves
# time if images come back unchanged, as they do with flips but not with random sizes or crops.
solver.FEATURE_CACHE = Key("", Kind.HOUSEKEEPING | Kind.READ_LATE)
# How many of its latest numbered checkpoints a run keeps, or 0 for all. The best and the final
# model are kept besides.
solver.CHECKPOINTS_KEPT = Key(3, Kind.HOUSEKEEPING | Kind.READ_LATE)

test = Section("TEST", Kind.HOUSEKEEPING)
# The rules by which the evaluator scores: "jivc", "fcln" or "plain".
test.PROTOCOL = Key("plain", Kind.READ_BY_COMMAND)
# The arithmetic of prediction: "float32", or "auto" for bfloat16 on a GPU that has it. Evaluation
# takes "auto" as "float32", unless MODEL.VIT.BFLOAT16 is on.
test.PRECISION = "auto"
# Whether to evaluate captions alone. The model is then given the true boxes, and has no mAP.
test.TRUE_BOXES = Key(False, Kind.READ_BY_COMMAND)

# What `predict` and `DenseCaptioner` show unless they are asked for something else.
shown = Section("TEST.SHOWN", Kind.READ_EACH_CALL)
# The most regions to show for one image.
shown.REGIONS = 8
# Only the regions that score above this are shown.
shown.SCORE_THRESH = 0.5
# Whether to leave out regions that repeat a higher-scoring one, by the rules below. This still
# applies if the caller passes `top_k`, but not with `score_thresh`, `nms_thresh` or `keep_all`.
shown.DISTINCT = False
# A region is a repeat if it overlaps a better one by more than this IoU.
shown.SAME_PLACE = 0.4
# It is also a repeat if both captions have the same subject, more than the share NESTED of either
# box lies in the other, and its score is at most NESTED_SCORE times the other's. A search drops
# hits by this rule too, but without comparing subjects.
shown.NESTED = 0.6
shown.NESTED_SCORE = 1.0
# Whatever their scores, one of two such nested regions is a repeat if they overlap by more than the
# IoU ALIKE_PLACE, and their subjects are alike, as "head" and "face" or "horse" and "horses" are.
# Subjects are alike if the cosine of their embeddings is above ALIKE. At 1, the rule is off.
# Of two with the same subject and nearly the same score, the whole is shown in place of its piece.
shown.ALIKE = 1.0
shown.ALIKE_PLACE = 0.2
# It is also a repeat if this many better regions with the same subject are shown already.
shown.MOST_OF_A_KIND = 3
# For these subjects that number is 1, since a second "grass" is only another piece of the first.
shown.ONE_OF_A_KIND = []
# Whether it is also a repeat if a better region has exactly the same caption.
shown.UNIQUE_CAPTIONS = True
# A search returns the regions whose search score is at least this. That score runs from 0 to 1 for
# cocg, detailed and general, and is a logarithm for the other models.
shown.SEARCH_THRESH = -math.inf

search = Section("MODEL.DENSECAP.SEARCH", Kind.PREDICTING | Kind.READ_EACH_CALL)
# How many of each image's highest-scoring proposals a search compares with the phrase.
search.CANDIDATES = 50
# Before those are picked, NMS drops the proposals that overlap a better one by more than this IoU.
search.CANDIDATE_NMS = 0.6
