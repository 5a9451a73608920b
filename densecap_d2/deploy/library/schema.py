"""The query and the response bodies of the library's routes."""

from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, Field

from ...inference.captioner import DenseCaptioner
from ...inference.search import make_query
from ..schema import PhraseTask, Region

if TYPE_CHECKING:
    from .photos import Photos

MAX_HITS = 500


class Search(PhraseTask):
    top_k: int = Field(10, ge=1, le=MAX_HITS, description="At most so many regions.")
    per_picture: int | None = Field(None, ge=1, description="The most hits in one photo.")

    def run(self, captioner: DenseCaptioner, inputs: list["Photos"]) -> list[Any]:
        query = make_query(captioner.model, captioner.cfg, **self.model_dump())
        return [photos.search(captioner, query, self.phrase) for photos in inputs]


class Hit(Region):
    """A region of one of the library's photos. `file_name` is its path within the library."""

    photo: str = Field(description="The photo's id, which holds until the server stops.")
    size: tuple[int, int] = Field(description="The upright photo's width and height.")


class Progress(BaseModel):
    indexing: bool = Field(
        default=False, description="Whether the folder is being listed or indexed."
    )
    indexed: int = Field(default=0, description="The photos that a search covers now.")
    total: int = Field(default=0, description="Those, and the photos that are still to be indexed.")
    unreadable: int = Field(
        default=0, description="Files that were skipped. The server's log names them."
    )
    videos: int = Field(default=0, description="Videos and animations, which are not searched.")
    problem: str = Field(
        default="", description="Why indexing stopped or missed a folder, if it did."
    )
