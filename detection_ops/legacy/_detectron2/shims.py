"""What detectron2 expects of its environment, or of its own `setup.py`."""

from __future__ import annotations

import importlib.util
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

from detection_ops.legacy._import_order import after_import
from detection_ops.legacy._importer import serve


def coco_evaluation() -> Iterator[str]:
    serve("detectron2.evaluation.fast_eval_api", f"{__package__}.fast_eval_api")
    yield "pycocotools' COCOeval as COCOeval_opt"


def model_zoo_configs() -> Iterator[str]:
    """`setup.py` links a checkout's configs into the package, where the model zoo looks."""
    spec = importlib.util.find_spec("detectron2")
    if not (spec and spec.origin):
        return
    checkout = Path(spec.origin).parents[1]
    if (checkout / "detectron2/model_zoo/configs").exists() or not (checkout / "configs").is_dir():
        return
    resources = SimpleNamespace(resource_filename=lambda _package, name: str(checkout / name))
    after_import(
        "detectron2.model_zoo.model_zoo", lambda zoo: vars(zoo).update(pkg_resources=resources)
    )
    yield "the model zoo's configs"
