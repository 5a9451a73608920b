"""The keys by which `cocg`, `detailed` and `general` score a phrase in a search."""

from .keys import Key, Kind, Section

search = Section("MODEL.DENSECAP.SEARCH", Kind.PREDICTING | Kind.NOT_STORED)
# How many of its most probable names are stored with each region.
search.NAMES_KEPT = Key(16, Kind.PREDICTING)
# A region matches a name in the query if its score, times its probability of having that name, is
# above this value.
search.LEAST_CHANCE = 0.15
# In a search for a specific name such as "man", the other names of its kind, such as "woman",
# compete with it. The kind's general name, "person", competes with only this weight.
search.KIND_SHARE = 0.15
# SigLIP compares the query with a blend of the region's and the whole image's embeddings. This is
# the image's share in it.
search.PICTURE_SHARE = Key(0.3, Kind.PREDICTING)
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
