"""Ruling out the links that the layout of two boxes suggests, but that make no sense."""

from detectron2.config import CfgNode
from torch import Tensor, nn

from ...modeling.layers import add_table
from ..lexicon import Lexicon

LINKS = ("held", "of", "on", "riding")  # The words that `CommonSense` can rule out.


class CommonSense(nn.Module):
    """Knows that a cat has no hand, and that nobody sits on a pizza or holds a rocket."""

    # These are 1 or 0 for each name.
    is_person: Tensor
    is_human_part: Tensor
    is_support: Tensor
    is_hand_held: Tensor
    # These are 1 or 0 for each token.
    says_owned: Tensor
    says_supported: Tensor
    says_held: Tensor

    def __init__(self, options: CfgNode, lexicon: Lexicon) -> None:
        """`options` is the config's MODEL.DENSECAP.DECODER."""
        super().__init__()
        kinds, words = list(map(lexicon.kind_of, lexicon.names.ids)), lexicon.vocabulary.ids
        add_table(self, "is_person", [kind == "person" for kind in kinds])
        add_table(self, "is_human_part", [kind in options.HUMAN_PARTS for kind in kinds])
        # An empty list rules out nothing.
        supports, hand_held = set(options.SUPPORTS or kinds), set(options.HAND_HELD or kinds)
        add_table(self, "is_support", [kind in supports for kind in kinds])
        add_table(self, "is_hand_held", [kind in hand_held for kind in kinds])
        add_table(self, "says_owned", [word == "of" for word in words])
        add_table(self, "says_supported", [word in ("on", "riding") for word in words])
        add_table(self, "says_held", [word == "held" for word in words])

    def absurd_mentions(self, names: Tensor, objects: Tensor) -> Tensor:
        """Tell which objects' names (R, K) the regions with these names (R,) cannot mention."""
        return self.is_human_part[names][:, None] > self.is_person[objects]

    def absurd_links(self, names: Tensor, mentioned: Tensor) -> Tensor:
        """Tell which tokens (R, tokens) cannot link each name (R,) to the one that it mentions.

        `mentioned` (R,) is -1 where a caption mentions none.
        """
        has_no_owner = self.is_human_part[names] * (mentioned < 0)
        has_no_support = self.is_person[names] * (mentioned >= 0) * (1 - self.is_support[mentioned])
        return (
            has_no_owner[:, None] * self.says_owned
            + has_no_support[:, None] * self.says_supported
            + (1 - self.is_hand_held[names])[:, None] * self.says_held
        ) > 0
