"""The batches that the training loop consumes."""

from collections.abc import Callable, Iterable, Iterator

from ..errors import DenseCapError


class Batches:
    """A training loader that is built late, and whose batches are checked for captions.

    Building a loader may take hours, in which objects are detected. Whatever else can fail, such as
    fetching the weights, should come first.
    """

    def __init__(self, build_loader: Callable[[], Iterable[list[dict]]]) -> None:
        self._build_loader = build_loader
        self._loader: Iterable[list[dict]] | None = None

    def open(self) -> Iterable[list[dict]]:
        """Return the loader, and build it if this is the first call."""
        if self._loader is None:
            self._loader = self._build_loader()
        return self._loader

    def __iter__(self) -> Iterator[list[dict]]:
        for batch in self.open():
            if not all("instances" in x and x["instances"].has("gt_captions") for x in batch):
                raise DenseCapError(
                    'The training loader gives no "instances" with gt_captions. Detectron2\'s '
                    "DatasetMapper drops the captions. Use DenseCapMapper in build_train_loader."
                )
            yield batch
