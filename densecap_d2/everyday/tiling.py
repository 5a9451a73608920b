"""Running `EverydayRCNN`'s first stages on a long picture's tiles, as if on the one picture."""

from typing import TYPE_CHECKING, Any

from detectron2.structures import Boxes, Instances
from torch import Tensor

from ..modeling.base import HeadInputs
from ..modeling.records import select
from ..modeling.roi_heads.scene import split_by_image
from .finder.seams import TileProposals, join_across_seams
from .finder.tiles import Tiled

if TYPE_CHECKING:
    from .meta_arch import Encoded, EverydayRCNN


def look_in_tiles(model: "EverydayRCNN", x: dict[str, Any], with_proposals: bool) -> HeadInputs:
    """Run `model.propose` on the tiles of one input, and join their proposals and detections."""
    tiles, crops = model.tiler.cut(x, model.device)
    tiled = Tiled(tiles, model.propose(crops, with_proposals=with_proposals))
    images = model.preprocess_image([x])
    size, picture = images.image_sizes[0], x["image"].to(model.device)
    return HeadInputs(
        images=images,
        features={},
        proposals=[_joined_proposals(model, tiled, size)] if with_proposals else [],
        objects=None,
        detections=[tiles.join_detections(tiled.inputs.detections, size)],
        pictures=[picture.flip(0) if model.tiler.is_rgb else picture],
        originals=[x.get("original")],
        losses={},
        tiled=tiled,
    )


def encode_in_tiles(model: "EverydayRCNN", tiled: Tiled, boxes: Boxes) -> "Encoded":
    """Encode each of a long picture's boxes in the tile that scores it best.

    Only the tiles that hold the most of a box compete. The result's `image_index` counts tiles, and
    its `scene_boxes` are in the picture's pixels.
    """
    tiles, inputs = tiled.tiles, tiled.inputs
    in_tiles, holds = tiles.route(boxes)
    encoded = model.encode(inputs, inputs.images.image_sizes, in_tiles)
    rows = _best_rows(encoded.found.scores, holds)
    found = select(encoded.found, rows)
    # Offsets that were predicted from a piece of a box must not move the whole.
    freedom = found.freedom * tiles.holds_whole(boxes.tensor)[:, None]
    scenes = enumerate(encoded.scene_boxes)
    return encoded._replace(
        found=found._replace(freedom=freedom),
        image_index=encoded.image_index[rows],
        scene_boxes=[Boxes(tiles.to_picture(tile, own.tensor)) for tile, own in scenes],
    )


def _joined_proposals(model: "EverydayRCNN", tiled: Tiled, size: tuple[int, int]) -> Instances:
    """Name each tile's proposals, and join them into those of the picture, of this size."""
    boxes = [p.proposal_boxes for p in tiled.inputs.proposals]
    encoded = model.encode(tiled.inputs, tiled.inputs.images.image_sizes, boxes)
    named = model.with_context(encoded)
    refined = model.box2box_transform.apply_deltas(model.describer.bare_offsets(named), named.boxes)
    kinds = model.finder.namer.kind_of_name[named.names]
    seen = split_by_image(TileProposals(named.boxes, refined, encoded.found.scores, kinds), boxes)
    joined, scores = join_across_seams(seen, tiled.tiles)
    logits = scores.clamp(1e-6, 1 - 1e-6).logit()
    return Instances(size, proposal_boxes=Boxes(joined), objectness_logits=logits)


def _best_rows(scores: Tensor, holds: Tensor) -> Tensor:
    """Find each of R boxes' best entry among the `scores` of all that `Tiles.route` handed out.

    `holds` (T, R) is that method's mask. The result (R,) has indices into `scores`.
    """
    table = scores.new_full(holds.shape, -1).masked_scatter(holds, scores)
    rows = holds.flatten().cumsum(dim=0).view_as(holds) - 1
    return rows.gather(0, table.argmax(dim=0, keepdim=True))[0]
