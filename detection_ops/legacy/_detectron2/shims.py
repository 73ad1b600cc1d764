"""What detectron2 expects of its environment, or of its own `setup.py`."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Iterator
from pathlib import Path

from detection_ops.legacy._importer import serve


def coco_evaluation() -> Iterator[str]:
    serve("detectron2.evaluation.fast_eval_api", f"{__package__}.fast_eval_api")
    yield "pycocotools' COCOeval as COCOeval_opt"


def model_zoo_configs() -> Iterator[str]:
    """`setup.py` links a checkout's configs into the package, where the model zoo looks."""
    spec = importlib.util.find_spec("detectron2")
    if not (spec and spec.origin):
        return
    package = Path(spec.origin).parent
    if (package / "model_zoo/configs").exists() or not (package.parent / "configs").is_dir():
        return
    pkg_resources = importlib.import_module("pkg_resources")
    installed = pkg_resources.resource_filename

    def resource_filename(owner: str, name: str) -> str:
        if owner == "detectron2.model_zoo":
            return str(package.parent / name)
        return str(installed(owner, name))

    vars(pkg_resources)["resource_filename"] = resource_filename
    yield "the model zoo's configs"
