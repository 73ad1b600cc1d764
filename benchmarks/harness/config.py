"""The workload files of configs/. Each dataclass is one YAML mapping, and its fields the keys."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import yaml

from benchmarks.harness.results import Device
from benchmarks.harness.schema import InputError, Rule, SchemaError, parse

Count = Annotated[int, Rule("a positive integer", lambda n: n > 0)]
Positive = Annotated[float, Rule("a positive number", lambda x: x > 0)]
Fraction = Annotated[float, Rule("a number from 0 to 1", lambda x: 0 <= x <= 1)]
Range = Annotated[tuple[Positive, Positive], Rule("[low, high]", lambda r: r[0] <= r[1])]
# Each but the first is the worst case of some way to do NMS.
Shape = Literal["clustered", "identical", "disjoint", "chain", "giants", "class-each"]
Architecture = Literal[
    "fasterrcnn_resnet50_fpn",
    "fasterrcnn_resnet50_fpn_v2",
    "fasterrcnn_mobilenet_v3_large_fpn",
    "fasterrcnn_mobilenet_v3_large_320_fpn",
    "maskrcnn_resnet50_fpn",
    "maskrcnn_resnet50_fpn_v2",
    "keypointrcnn_resnet50_fpn",
    "retinanet_resnet50_fpn",
    "retinanet_resnet50_fpn_v2",
    "fcos_resnet50_fpn",
    "ssd300_vgg16",
    "ssdlite320_mobilenet_v3_large",
]
NOT_EMPTY = Rule("at least one entry", bool)


@dataclass(frozen=True)
class Speedup:
    """Speed-ups over torchvision: the `target` that must hold, and the `goal` to tune towards."""

    target: Positive
    goal: Positive | None = None


@dataclass(frozen=True)
class Boxes:
    """Proposals for one image, clustered around objects as a detector's are."""

    count: Annotated[int, Rule("zero or more", lambda n: n >= 0)]
    objects: Count = 20
    side: Range = (16.0, 600.0)  # pixels; log-uniform
    background: Fraction = 0.3  # share of boxes that belong to no object
    jitter: Fraction = 0.15  # spread around an object, relative to its size


@dataclass(frozen=True)
class Features:
    """A backbone's output: one map per stride."""

    channels: Count
    strides: Annotated[tuple[Count, ...], NOT_EMPTY]
    values: Literal["normal", "binary"] = "normal"


@dataclass(frozen=True)
class Variant:
    """One way to run a pooling workload."""

    layout: Literal["nchw", "nhwc"] = "nchw"
    dtype: Literal["float16", "bfloat16", "float32", "float64"] = "float32"
    direction: Literal["fwd", "bwd"] = "fwd"
    speedup: dict[Device, Speedup] = field(default_factory=dict)


@dataclass(frozen=True)
class Pooling:
    """ROIAlign or ROIPool. Pooling from several strides goes through `MultiScaleRoIAlign`."""

    op: Literal["roi_align", "roi_pool"]
    images: Count
    image_size: tuple[Count, Count]  # height, width
    features: Features
    boxes: Boxes
    output_size: Count | tuple[Count, Count]
    sampling_ratio: int = 0
    aligned: bool = False
    pool_from: Annotated[tuple[Count, ...], NOT_EMPTY] | None = None  # default: every stride
    rows: Annotated[tuple[Variant, ...], NOT_EMPTY] = (Variant(),)

    @property
    def strides(self) -> tuple[int, ...]:
        return self.pool_from or self.features.strides

    def __post_init__(self) -> None:
        if max(self.features.strides) > min(self.image_size):
            raise SchemaError("a stride is larger than the image", "features.strides")
        if not set(self.strides) <= set(self.features.strides):
            raise SchemaError("expected strides that features.strides lists", "pool_from")
        if self.op == "roi_pool" and (self.aligned or self.sampling_ratio):
            key = "aligned" if self.aligned else "sampling_ratio"
            raise SchemaError("only roi_align takes this key", key)
        if len(self.strides) > 1:
            self._check_pyramid()

    def _check_pyramid(self) -> None:
        key = "pool_from" if self.pool_from else "features.strides"
        if self.op == "roi_pool":
            raise SchemaError("roi_pool pools from one stride", key)
        first = self.strides[0].bit_length() - 1
        if self.strides != tuple(2 ** (first + i) for i in range(len(self.strides))):
            raise SchemaError("expected successive powers of two, such as [4, 8, 16]", key)
        if self.aligned:
            raise SchemaError("torchvision cannot align when it pools from a pyramid", "aligned")


@dataclass(frozen=True)
class Classes:
    """Labels for class-wise NMS: a box has its object's class, unless it is confused."""

    count: Count
    confusion: Fraction = 0.5  # share of boxes whose class is random


@dataclass(frozen=True)
class Suppression:
    """NMS. With `classes`, or a list of `boxes` (one group each), it is `batched_nms`."""

    image_size: tuple[Count, Count]
    boxes: Boxes | Annotated[tuple[Boxes, ...], NOT_EMPTY]
    iou_threshold: Fraction
    classes: Classes | None = None
    speedup: dict[Device, Speedup] = field(default_factory=dict)
    shape: Shape = "clustered"
    soft: Literal["gaussian", "linear"] | None = None  # Soft-NMS in place of NMS
    peers: bool = True  # false where they would run out of time or memory

    def __post_init__(self) -> None:
        if self.classes and isinstance(self.boxes, tuple):
            raise SchemaError("a list of boxes already sets the groups", "classes")
        if self.shape == "class-each" and (self.classes or isinstance(self.boxes, tuple)):
            raise SchemaError("class-each already sets the groups", "shape")


@dataclass(frozen=True)
class Head:
    """A one-stage detector's post-processing, from a score for each box and class."""

    images: Count
    image_size: tuple[Count, Count]
    boxes: Boxes  # for each image
    classes: Count
    score_threshold: Fraction
    iou_threshold: Fraction
    max_detections: Count
    live: Fraction = 0.15  # share of boxes that score well for their object's class
    speedup: dict[Device, Speedup] = field(default_factory=dict)


@dataclass(frozen=True)
class Iou:
    """The IoU of every pair from two sets of boxes."""

    image_size: tuple[Count, Count]
    rows: Boxes
    columns: Boxes
    speedup: dict[Device, Speedup] = field(default_factory=dict)


@dataclass(frozen=True)
class Paste:
    """Pasting one mask into an image for each of `boxes`."""

    image_size: tuple[Count, Count]
    boxes: Boxes
    mask_size: Count = 28
    threshold: Fraction | None = None
    max_fills: Positive | None = None  # a target: our time over that of filling the output
    speedup: dict[Device, Speedup] = field(default_factory=dict)


@dataclass(frozen=True)
class Model:
    """One of torchvision's detectors with random weights, after `accelerate` and as it comes."""

    architecture: Architecture
    images: Count
    image_size: tuple[Count, Count]
    mode: Literal["inference", "training"] = "inference"
    autocast: dict[Device, Literal["float16", "bfloat16"]] = field(default_factory=dict)
    candidates: Count = 1000  # in inference, the scores for each image that pass the cut
    objects: Count = 8  # in training, for each image
    speedup: dict[Device, Speedup] = field(default_factory=dict)


Workload = Pooling | Suppression | Head | Iou | Paste | Model


@dataclass(frozen=True)
class Config:
    """One file: workloads by name."""

    format_version: Literal[1] = 1
    pooling: dict[str, Pooling] = field(default_factory=dict)
    nms: dict[str, Suppression] = field(default_factory=dict)
    head: dict[str, Head] = field(default_factory=dict)
    iou: dict[str, Iou] = field(default_factory=dict)
    paste: dict[str, Paste] = field(default_factory=dict)
    model: dict[str, Model] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not (self.pooling or self.nms or self.head or self.iou or self.paste or self.model):
            raise SchemaError("no workloads; expected pooling, nms, head, iou, paste or model")


@dataclass(frozen=True)
class Row:
    """One line of the report."""

    name: str
    path: Path
    key: str  # where in the file it is described
    workload: Workload
    variant: Variant

    def runs_on(self, device: Device) -> bool:
        return device in self.variant.speedup or not self.variant.speedup


def load_rows(paths: Sequence[Path]) -> list[Row]:
    """Return the rows of all the files, by kind and NMS by size, or raise `InputError`."""
    rows: dict[str, Row] = {}
    for path in paths:
        for row in _rows(path, _load(path)):
            if first := rows.get(row.name):
                raise InputError(
                    f"{path}: {row.key}: repeats the row '{row.name}' ({first.path}: {first.key})"
                )
            rows[row.name] = row
    return sorted(rows.values(), key=_place)


def _place(row: Row) -> tuple[int, bool, bool, int]:
    workload = row.workload
    kind = get_args(Workload).index(type(workload))
    if not isinstance(workload, Suppression):
        return kind, False, False, 0
    parts = [workload.boxes] if isinstance(workload.boxes, Boxes) else workload.boxes
    size = sum(part.count for part in parts)
    return kind, workload.soft is not None, workload.shape != "clustered", size


def _rows(path: Path, config: Config) -> Iterator[Row]:
    for name, pooling in config.pooling.items():
        for i, variant in enumerate(pooling.rows):
            title = f"{name} {variant.layout} {variant.dtype} {variant.direction}"
            yield Row(title, path, f"pooling.{name}.rows[{i}]", pooling, variant)
    for key in ("nms", "head", "iou", "paste", "model"):
        for name, workload in getattr(config, key).items():
            variant = Variant(speedup=workload.speedup)
            yield Row(f"{key} {name}", path, f"{key}.{name}", workload, variant)


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, where PyYAML would silently keep the last value."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = []
        for key, _ in node.value:
            if key.value in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"repeated key {key.value}", problem_mark=key.start_mark
                )
            seen.append(key.value)
        return node


def _load(path: Path) -> Config:
    try:
        return parse(Config, yaml.load(path.read_bytes(), _Loader))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise InputError(f"{path}: {line}invalid YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError) as error:  # bad bytes; a scalar such as 2024-13-01
        raise InputError(f"{path}: invalid YAML: {str(error).splitlines()[0]}") from None
    except SchemaError as error:
        raise InputError(f"{path}: {error}") from None
