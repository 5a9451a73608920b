name: densecap_d2
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - detectron2 0.6.* cpu*
  - py-opencv * headless*
  - timm
  - transformers
  - pycocoevalcap
  - openjdk
  - pip
  - setuptools
  - pytest
  - ruff
  - mypy
