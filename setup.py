"""Finds the packages. The rest of the metadata is in pyproject.toml."""

from setuptools import find_packages, setup

setup(packages=[*find_packages(include=["densecap_d2*"]), "densecap_d2.configs"])
