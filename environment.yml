name: densecap_d2
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - detectron2 0.6.* cpu*
  - pytorch 2.10.* cpu*  # What the tests run on.
  - py-opencv * headless*
  - timm
  - transformers >=5.6
  - pycocoevalcap
  - openjdk
  - pip
  - setuptools <82  # Detectron2's model zoo and TensorBoard import pkg_resources.
  - pytest
  - ruff
  - mypy
