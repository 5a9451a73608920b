"""The keys by which `cocg`, `detailed` and `general` score a phrase in a search."""

from .keys import Key, Kind, Section

search = Section("MODEL.DENSECAP.SEARCH", Kind.PREDICTING | Kind.NOT_STORED)
# How many of its most probable names are stored with each region.
search.NAMES_KEPT = Key(16, Kind.PREDICTING)
# In a search for a specific name such as "man", the other names of its kind, such as "woman",
# compete with it. The kind's general name, "person", competes with only this weight.
search.KIND_SHARE = 0.15
# SigLIP compares the query with a blend of the region's and the whole image's embeddings. This is
# the image's share in it.
search.PICTURE_SHARE = Key(0.3, Kind.PREDICTING)
# SigLIP's logit for the query is lowered by this share of the log-sum-exp of the region's logits
# for all names, so that a region which clearly shows something else ranks lower.
search.RIVALS_SHARE = 0.6
# This is added to the logit of a thing for which the model has no name, and so less evidence.
search.UNKNOWN_BIAS = -1.5
# Such a thing's logit is also lowered if its text's embedding points from the class names towards
# random letters: by the scale times the amount by which that cosine exceeds NONSENSE_FROM.
search.NONSENSE_FROM = -0.08
search.NONSENSE_SCALE = 40.0
# The logit that a region has a colour is the scale times the sum of two logits, plus the bias. One
# is SigLIP's, and the other is what the region's HINT_FEATURES give that colour's word.
search.COLOUR_SCALE = 0.8
search.COLOUR_BIAS = -1.6
# The whole image counts as the subject with at least this probability, in case that has no box.
search.WHOLE_PICTURE = 0.03
# The probability that another thing of the phrase is there, although it was not found.
search.UNSEEN = 0.005
# In "a man with a dog", a dog that does not overlap the man's box counts with this factor.
search.APART = 0.3
# A box's logit for a phrase is the log-probability of the phrase's things and colours, plus this
# scale times how much SigLIP prefers the phrase to its plain subject.
search.DETAIL_SCALE = 0.25
# This share of the average region's preference is subtracted from that preference.
search.DETAIL_CENTRING = 0.3
# If the phrase names other things, or is only a name with its colours, this is added to that logit.
search.OTHERS_BIAS = 1.3
# Otherwise this weight times SigLIP's logit is added, and the bias.
search.BOX_WEIGHT = 0.43
search.BOX_BIAS = -1.4
# The scene's logit is a bias plus a weighted sum of SigLIP's logit for the whole image, its logit
# for the best region, and the log-probability that each thing of the phrase is in the image.
search.SCENE_BIAS = -0.5
search.SCENE_WEIGHT = 0.41
search.SCENE_BY_REGION = 0.35
search.SCENE_BY_THINGS = 0.25
# A phrase of up to this many words is scored by the image's best box alone. Beyond that, the box's
# share falls with the cube of the number of words, and the scene has the rest.
search.SHORT_PHRASE = 5.0
# The log of any other box's score is lower by this factor times its logit's gap to the best.
search.BOX_FALL = 0.7
# cocg: how many names of the things that the detector sees inside a region are stored with it.
search.CONTENTS_KEPT = Key(48, Kind.PREDICTING)
# cocg: such a name's logit is lowered by this factor times its gap to its detection's best name.
search.CONTENTS_RIVAL = Key(0.7, Kind.PREDICTING)
# cocg: the logit that the thing is inside the region is the scale times that, plus the bias.
search.CONTENTS_SCALE = 1.5
search.CONTENTS_BIAS = 4.5
# cocg: the weight of the detector's logits in a region's search score.
search.DETECTOR_WEIGHT = 0.3
# cocg: a region is scored against a thing both by its own probable names and by the thing's text,
# and gets the higher score. This constant is added to the logit of the second.
search.TEXT_BIAS = 0.5
# cocg: an image's boxes are ranked for a text by the detector's logit, plus PLACE_BY_SIGLIP times
# SigLIP's logit, plus PLACE_BY_SCORE times the log of the region's score. Each box's search score
# is lowered by PLACE_WEIGHT times its gap to the best box in that sum.
search.PLACE_BY_SIGLIP = 0.2
search.PLACE_BY_SCORE = 0.3
search.PLACE_WEIGHT = 2.0
