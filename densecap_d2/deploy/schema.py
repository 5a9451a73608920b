"""What a client can ask of the server, and what it gets. /docs is made from these."""

import math
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from ..errors import DenseCapError
from ..inference.captioner import DenseCaptioner
from ..inference.result import Description
from ..structures import to_corners

# So that no request takes much longer than the usual one.
MAX_BEAM_SIZE = 8
MAX_BOXES = 300


def _read_bbox(text: str) -> list[float]:
    try:
        x, y, width, height = map(float, text.split(","))
    except ValueError:
        raise ValueError(f"{text!r} is no box. Give x,y,width,height in pixels") from None
    if not all(map(math.isfinite, (x, y, width, height))) or min(width, height) < 0:
        raise ValueError(
            f"{text!r} has a negative or endless size. Give x,y,width,height in pixels"
        )
    return [x, y, width, height]


class Task(BaseModel):
    """A request's query. Requests with equal ones can run as one batch."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    def run(self, captioner: DenseCaptioner, pictures: list[np.ndarray]) -> list[Description]:
        raise NotImplementedError


class Describe(Task):
    top_k: int | None = Field(None, ge=1, description="The best N, whatever their scores.")
    all: bool = Field(False, description="Every region that evaluation would see.")
    bbox: list[Annotated[str, AfterValidator(_read_bbox)]] = Field(
        [], max_length=MAX_BOXES, description="Caption this x,y,width,height. It may be repeated."
    )
    score_thresh: float | None = Field(None, description="The regions that score above this.")
    caption_thresh: float | None = Field(
        None, ge=0, le=1, description="Hide captions with less confidence."
    )
    nms_thresh: float | None = Field(
        None, ge=0, le=1, description="The most that regions may overlap, as IoU."
    )
    beam_size: int | None = Field(
        None, ge=1, le=MAX_BEAM_SIZE, description="Captions to weigh for each region."
    )

    def run(self, captioner: DenseCaptioner, pictures: list[np.ndarray]) -> list[Description]:
        if sum(map(bool, (self.top_k, self.all, self.bbox))) > 1:
            raise DenseCapError("top_k, all and bbox each choose the regions. Give only one.")
        results = captioner.describe_all(
            pictures,
            batch_size=len(pictures),
            boxes=(lambda _: to_corners(self.bbox)) if self.bbox else None,
            keep_all=self.all,
            **self.model_dump(exclude={"all", "bbox"}),
        )
        return list(results)


class Find(Task):
    phrase: str = Field(description='Such as "a red shirt".')
    top_k: int = Field(10, ge=1, description="At most so many regions.")
    score_thresh: float | None = Field(
        None, description="Only regions that score above this. By default, the model's own."
    )
    nms_thresh: float | None = Field(
        None, ge=0, le=1, description="The most that regions may overlap, as IoU."
    )

    def run(self, captioner: DenseCaptioner, pictures: list[np.ndarray]) -> list[Description]:
        return [captioner.find(picture, **self.model_dump()) for picture in pictures]


class Region(BaseModel):
    """An entry of a predictions file."""

    model_config = ConfigDict(extra="allow")

    image_id: int | str = Field(description="The uploaded file's stem, or 0 for a bare body.")
    file_name: str
    bbox: list[float] = Field(description="x, y, width and height in the upright picture's pixels.")
    score: float
    caption: str
    caption_score: float = Field(description="The caption's confidence, from 0 to 1.")


class Health(BaseModel):
    status: str = "ok"
    version: str
    model: str
    queued: int = Field(description="Requests that are uploading, waiting or running.")
    default_top_k: int = Field(description="Without options, /describe gives at most so many")
    default_score_thresh: float = Field(description="regions, which score above this.")


class Problem(BaseModel):
    detail: str = Field(description="The cause and the fix.")
