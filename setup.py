"""Metadata and dependencies are in pyproject.toml. This ships `configs/` inside the package, from the one copy."""

from pathlib import Path

from setuptools import find_packages, setup

CONFIG_FOLDERS = {".".join(path.parent.parts) for path in Path("configs").rglob("*.yaml")}

setup(
    packages=find_packages(include=["torchreid_occ*"]) + sorted(f"torchreid_occ.{name}" for name in CONFIG_FOLDERS),
    package_dir={"torchreid_occ": "torchreid_occ", "torchreid_occ.configs": "configs"},
    package_data={"": ["*.yaml", "*.html", "py.typed"]},
)
