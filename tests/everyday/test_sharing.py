"""A model can be shared by threads, and sent to another process."""

import io
import pickle
import subprocess
import sys

import pytest
import torch
from deploy.graphs import PHOTO
from everyday.test_grounded import networks, small_config, small_model  # noqa: F401

from densecap_d2 import DenseCaptioner
from densecap_d2.checkpoint import save_model

# It runs in a new process, since the fault was in the first use of `transformers`.
FIRST_CALLS = """
from concurrent.futures import ThreadPoolExecutor
from PIL import Image
from densecap_d2 import DenseCaptioner

captioner, picture = DenseCaptioner.load("starter", "cpu"), Image.radial_gradient("L")
with ThreadPoolExecutor(3) as pool:
    results = list(pool.map(lambda _: captioner.describe(picture, top_k=2).to_dicts(), range(3)))
assert results[0] == results[1] == results[2] != []
"""


def test_three_threads_make_their_first_call_together():
    result = subprocess.run([sys.executable, "-c", FIRST_CALLS], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("name", ["starter", "cocg"])
def test_a_model_that_has_been_used_can_be_pickled(name, networks, tmp_path):  # noqa: F811
    if name == "cocg":
        name = tmp_path / "small.pth"
        save_model(name, small_model(networks).state_dict(), small_config(networks))
    captioner = DenseCaptioner.load(name, "cpu")
    captioner.model.detector.use_cache(tmp_path)
    unused = len(pickle.dumps(captioner))
    expected = captioner.describe(PHOTO, top_k=3).to_dicts()
    assert len(pickle.dumps(captioner)) < unused + 1000  # The frozen networks stay behind.

    torch.save(captioner, saved := io.BytesIO())
    saved.seek(0)
    for copy in (pickle.loads(pickle.dumps(captioner)), torch.load(saved, weights_only=False)):
        assert copy.describe(PHOTO, top_k=3).to_dicts() == expected
