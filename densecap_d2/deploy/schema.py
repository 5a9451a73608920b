"""The server's query parameters and response bodies, from which FastAPI generates /docs."""

import math
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from ..errors import DenseCapError
from ..inference.captioner import DenseCaptioner
from ..inference.sources import Picture
from ..structures import to_corners
from ..visualization.report import data_url

# These limits keep any one request from taking much longer than a typical one.
MAX_BEAM_SIZE = 8
MAX_BOXES = 300
_PREVIEW_SIDE = 2560
_BEYOND_ANY_SCORE = 1e30  # Unlike larger numbers, it fits in the models' float32.

# A score to compare with. One that no score can reach is limited, which changes no comparison.
Threshold = Annotated[
    float, AfterValidator(lambda score: min(max(score, -_BEYOND_ANY_SCORE), _BEYOND_ANY_SCORE))
]


def _read_bbox(text: str) -> list[float]:
    try:
        x, y, width, height = map(float, text.split(","))
    except ValueError:
        raise ValueError(f"{text!r} is no box. Give x,y,width,height in pixels") from None
    if not all(map(math.isfinite, (x + width, y + height))) or min(width, height) < 0:
        raise ValueError(
            f"{text!r} has a negative or endless size. Give x,y,width,height in pixels"
        )
    return [x, y, width, height]


class Task(BaseModel):
    """A request's query."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    def can_join(self, other: "Task") -> bool:
        """Tell whether the two can run as one batch, which shares its errors and warnings."""
        return False

    def needs_detail(self) -> bool:
        """Tell whether to run it on the model that has a language model as its describer."""
        return False

    def run(self, captioner: DenseCaptioner, inputs: list[Any], /) -> list[Any]:
        """Return the body of the answer for each input, which is most often a picture."""
        raise NotImplementedError


class PictureTask(Task):
    """The query of a request about one picture."""

    photo: str | None = Field(
        None,
        exclude=True,
        description="A hit's id, in place of an upload. The library's key applies.",
    )


class Preview(PictureTask):
    """The picture as the model sees it, with the width and height that its boxes are in.

    `lengths` says how many photos' worth of regions it may show, which is more for a long picture.
    """

    def run(self, captioner: DenseCaptioner, pictures: list[Picture]) -> list[Any]:
        return [
            {
                "url": data_url(picture.bgr, _PREVIEW_SIDE, 90),
                "size": picture.size,
                "lengths": captioner.model.lengths(picture.bgr.shape[:2]),
            }
            for picture in pictures
        ]


class Describe(PictureTask):
    top_k: int | None = Field(None, ge=1, description="The best N, whatever their scores.")
    all: bool = Field(False, description="Every region that evaluation would see.")
    bbox: list[Annotated[str, AfterValidator(_read_bbox)]] = Field(
        [], max_length=MAX_BOXES, description="Caption this x,y,width,height. It may be repeated."
    )
    score_thresh: Threshold | None = Field(None, description="The regions that score above this.")
    caption_thresh: float | None = Field(
        None, ge=0, le=1, description="Hide captions with less confidence."
    )
    nms_thresh: float | None = Field(
        None, ge=0, le=1, description="The most that regions may overlap, as IoU."
    )
    beam_size: int | None = Field(
        None, ge=1, le=MAX_BEAM_SIZE, description="Captions to weigh for each region."
    )
    detailed: bool = Field(
        False,
        description="Have a language model word the captions, as the model `detailed` does. "
        "Without bbox, the first region is then the whole picture.",
    )

    def needs_detail(self) -> bool:
        return self.detailed

    def can_join(self, other: Task) -> bool:
        return self == other and not self.bbox  # A box may be invalid in only one picture.

    def run(self, captioner: DenseCaptioner, pictures: list[Picture]) -> list[Any]:
        if sum(map(bool, (self.top_k, self.all, self.bbox))) > 1:
            raise DenseCapError("top_k, all and bbox each choose the regions. Give only one.")
        results = captioner.describe_all(
            pictures,
            batch_size=len(pictures),
            boxes=(lambda _: to_corners(self.bbox)) if self.bbox else None,
            keep_all=self.all,
            **self.model_dump(exclude={"all", "bbox", "detailed"}),
        )
        return [result.to_dicts() for result in results]


class PhraseTask(Task):
    """The query of a search."""

    phrase: str = Field(description='Such as "a red shirt".')
    top_k: int = Field(10, ge=1, description="At most so many regions.")
    score_thresh: Threshold | None = Field(
        None, description="Only regions that score above this. By default, the model's own."
    )
    nms_thresh: float | None = Field(
        None, ge=0, le=1, description="The most that regions may overlap, as IoU."
    )


class Find(PictureTask, PhraseTask):
    def run(self, captioner: DenseCaptioner, pictures: list[Picture]) -> list[Any]:
        return [captioner.find(picture, **self.model_dump()).to_dicts() for picture in pictures]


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
    queued: int = Field(description="Requests that are waiting or running.")
    default_top_k: int = Field(
        description="The most regions that /describe gives by default, or more for a long picture."
    )
    default_score_thresh: Threshold = Field(description="Those regions score above this.")
    default_search_thresh: Threshold = Field(description="The score that /find asks of a hit.")
    can_detail: bool = Field(description="Whether /describe says more with detailed=true.")
    detail_download_mb: int | None = Field(
        description="What the first such request has yet to download, or null if that is unknown."
    )
    has_library: bool = Field(description="Whether it was started with --photos.")


class Problem(BaseModel):
    detail: str = Field(description="The cause and the fix.")


_PROBLEMS = {
    400: "No picture came, or the form is malformed",
    401: "The library's key is missing or wrong",
    403: "The request names a host, or comes from a web page, that is not allowed",
    404: "No photo of the library has this id",
    408: "The upload stalled, or is too slow",
    413: "The upload is too large",
    422: "The picture cannot be read, or the query cannot be used",
    503: "The queue is full, the server is stopping, or the language model's download failed",
}


def problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Return the OpenAPI description of the refusals with these statuses."""
    return {code: {"model": Problem, "description": _PROBLEMS[code]} for code in sorted(statuses)}
