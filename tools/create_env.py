#!/usr/bin/env python
"""Create a conda environment without conda: create_env.py ENVIRONMENT_FILE PREFIX.

`make env` runs this, with py-rattler and PyYAML, where no conda client is on the PATH.
"""

import asyncio
import os
import sys
from pathlib import Path

import yaml
from rattler import VirtualPackage, VirtualPackageOverrides, install, solve


async def create(file: Path, prefix: Path) -> None:
    wanted = yaml.safe_load(file.read_text())
    channels = [channel for channel in wanted["channels"] if channel != "nodefaults"]
    # `from_env` reads variables such as CONDA_OVERRIDE_CUDA.
    system = VirtualPackage.detect(VirtualPackageOverrides.from_env())
    records = await solve(channels, wanted["dependencies"], virtual_packages=system)
    await install(records, target_prefix=prefix.resolve())


if __name__ == "__main__":
    asyncio.run(create(Path(sys.argv[1]), Path(sys.argv[2])))
    sys.stdout.flush()
    os._exit(0)  # py-rattler's threads can crash an ordinary shutdown.
