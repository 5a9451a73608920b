"""For test_distributed.py: `train` with only empty images on rank 1, saving each rank's model.

Rank 1 alone gets SIGTERM in its second step, which must stop both. They then resume.
"""

import signal
import sys
from pathlib import Path

import torch
from detectron2.engine.hooks import CallbackHook
from detectron2.utils import comm

from densecap_d2 import DenseCapMapper, DenseCapTrainer
from densecap_d2.cli import main
from densecap_d2.data.prepare import index

folder = Path(sys.argv[1])
mapper, train, prepare = DenseCapMapper.__call__, DenseCapTrainer.train, index.prepare


def empty_on_rank_1(self, image):
    return mapper(self, image | {"annotations": []} if comm.get_rank() == 1 else image)


def train_and_save(self):
    def terminate(_):
        if (comm.get_rank(), self.iter) == (1, 1):
            signal.raise_signal(signal.SIGTERM)

    self.register_hooks([CallbackHook(after_step=terminate)])
    try:
        train(self)
    except KeyboardInterrupt:
        self = DenseCapTrainer(self._unscaled_cfg)
        self.resume_or_load()
        train(self)
    torch.save(self.bare_model.state_dict(), folder / f"rank{comm.get_rank()}.pth")


def noted_prepare(*given):
    (folder / f"prepared{comm.get_rank()}").touch()
    return prepare(*given)


DenseCapMapper.__call__, DenseCapTrainer.train, index.prepare = (
    empty_on_rank_1,
    train_and_save,
    noted_prepare,
)
main(["train", *sys.argv[2:]])
