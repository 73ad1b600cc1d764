"""Find the objects in a photograph that look like one example.

A detector with no network: `roi_align` pools windows of several sizes to small patches, each patch
is scored by its correlation with the example's, and `nms` keeps one window for each object.
"""

from __future__ import annotations

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageOps, UnidentifiedImageError
from torch import Tensor
from torch.nn import functional

from detection_ops import _C, nms, roi_align

_COINS_EXAMPLE = (15.0, 25.0, 75.0, 83.0)

_PATCH = 10  # windows are compared at this size
_SCALES = (0.75, 0.84, 0.92, 1.0, 1.15, 1.33)  # of the example's size
_FINE_STEP, _COARSEST_STEP = 0.05, 0.25  # between windows, as a share of their size
_IOU_THRESHOLD = 0.2

# Bounds on time and memory, however large the photograph.
_EXAMPLE_PIXELS = 3 * _PATCH  # the image shrinks until the example's sides are at most this
_MAX_WINDOWS = 1_000_000
_MAX_CANDIDATES = 50_000
_BATCH = 100_000


class DemoError(Exception):
    """A problem that the user can fix. The message is one line."""


@dataclass(frozen=True)
class Matches:
    boxes: Tensor  # xyxy, best first
    scores: Tensor
    windows: int  # how many were pooled
    seconds: dict[str, float]  # by stage


def run(
    path: Path | None,
    example: Sequence[float] | None,
    threshold: float,
    device: str | None,
    output: Path,
) -> None:
    """Search the image at `path` (by default the coins), print a summary and save a picture."""
    if path is not None and example is None:
        raise DemoError("--image needs --example X1 Y1 X2 Y2, a box around one of the objects")
    if not 0 <= threshold < 1:
        raise DemoError(f"--threshold must be at least 0 and below 1, got {threshold:g}")
    example = example or _COINS_EXAMPLE
    device = _choose_device(device)
    picture, grey = _decode(_coins() if path is None else _open(path))
    grey = grey.to(device)

    matches = find_similar(grey, example, threshold)
    if matches.windows < _MAX_WINDOWS:  # so little work that loading the kernels distorted its time
        matches = find_similar(grey, example, threshold)

    count = len(matches.boxes)
    print(f"Found {count} object{'s' * (count != 1)} in {matches.windows:,} windows on {device}.")
    for stage, seconds in matches.seconds.items():
        print(f"  {stage:<10}{seconds * 1e3:9.2f} ms")
    _save(picture, matches.boxes, example, output)
    print(f"Saved {output}, with the example in yellow and the matches in green.")


def find_similar(grey: Tensor, example: Sequence[float], threshold: float) -> Matches:
    """Search an [H, W] image for windows that correlate with the xyxy box `example`."""
    _check_example(example, *grey.shape)
    clock = _Stopwatch(grey.device)
    with clock.time("total"):
        image, zoom = _shrink(grey, example)
        scorer = _Scorer(image, grey.new_tensor(example) * zoom, clock)
        size = scorer.example[2:] - scorer.example[:2]
        step = _choose_step(image.numel() / float(size.prod()))
        boxes = torch.cat([_grid(image, size * scale, step) for scale in _SCALES])
        scores, best = scorer(boxes).topk(min(len(boxes), _MAX_CANDIDATES))
        boxes = boxes[best]
        while step > _FINE_STEP:
            step /= 2
            boxes, scores = _refine(boxes, step, scorer)
        passed = scores > threshold
        boxes, scores = boxes[passed], scores[passed]
        with clock.time("nms"):
            kept = nms(boxes, scores, _IOU_THRESHOLD)
    return Matches(boxes[kept] / zoom, scores[kept], scorer.windows, dict(clock.seconds))


class _Stopwatch:
    """Sums wall time by stage, waiting for the GPU at each boundary."""

    def __init__(self, device: torch.device) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._wait = torch.cuda.synchronize if device.type == "cuda" else torch.cpu.synchronize

    @contextmanager
    def time(self, stage: str) -> Iterator[None]:
        self._wait()
        start = time.perf_counter()
        yield
        self._wait()
        self.seconds[stage] += time.perf_counter() - start


class _Scorer:
    """Scores windows by their normalised correlation with the example, from -1 to 1."""

    def __init__(self, image: Tensor, example: Tensor, clock: _Stopwatch) -> None:
        self.example = example
        self.windows = 0
        self._image = image[None, None]
        self._clock = clock
        patch = self._patches(example[None])[0]
        self._contrast = float(patch.norm())
        if self._contrast <= 1e-3 * float(image.abs().max()):
            raise DemoError("--example is flat: draw it around an object and a little background")
        self._template = patch / self._contrast

    def __call__(self, boxes: Tensor) -> Tensor:
        self.windows += len(boxes)
        scores = []
        for batch in boxes.split(_BATCH):
            patches = self._patches(batch)
            # The lower bound keeps faint noise in a blank area from passing for an object.
            contrast = patches.norm(dim=1).clamp(min=0.1 * self._contrast)
            scores.append(patches @ self._template / contrast)
        return torch.cat(scores)

    def _patches(self, boxes: Tensor) -> Tensor:
        with self._clock.time("roi_align"):
            pooled = roi_align(self._image, [boxes], _PATCH, sampling_ratio=2, aligned=True)
        patches = pooled.flatten(1)
        return patches - patches.mean(1, keepdim=True)


def _check_example(example: Sequence[float], height: int, width: int) -> None:
    x1, y1, x2, y2 = example
    given = f"--example {x1:g} {y1:g} {x2:g} {y2:g}"
    if not (x2 - x1 >= 2 and y2 - y1 >= 2):
        raise DemoError(f"{given}: expected the corners X1 Y1 X2 Y2, at least 2 pixels apart")
    if x1 < 0 or y1 < 0 or x2 > width or y2 > height:
        raise DemoError(f"{given} reaches outside the image, which is {width} wide, {height} high")


def _shrink(grey: Tensor, example: Sequence[float]) -> tuple[Tensor, Tensor]:
    """Drop detail that a patch cannot hold. Return the image, and the factors for xyxy boxes."""
    x1, y1, x2, y2 = example
    height, width = grey.shape
    rows = min(height, math.ceil(height * _EXAMPLE_PIXELS / (y2 - y1)))
    columns = min(width, math.ceil(width * _EXAMPLE_PIXELS / (x2 - x1)))
    image = functional.adaptive_avg_pool2d(grey[None], (rows, columns))[0]
    return image, grey.new_tensor([columns / width, rows / height] * 2)


def _choose_step(area_in_examples: float) -> float:
    """Return the finest step whose grids hold about `_MAX_WINDOWS` at most."""
    disjoint_windows = sum(area_in_examples / scale**2 for scale in _SCALES)
    step = max(_FINE_STEP, math.sqrt(disjoint_windows / _MAX_WINDOWS))
    if step > _COARSEST_STEP:
        share = (_COARSEST_STEP / step) ** 2
        raise DemoError(
            f"--example is too small for so large an image: crop it to {share:.1%} of its area"
        )
    return step


def _grid(image: Tensor, size: Tensor, step: float) -> Tensor:
    """Return windows of one (width, height), from edge to edge of the image."""
    axes = []
    for extent, side in zip(reversed(image.shape), size.tolist(), strict=True):
        count = max(math.ceil((extent - side) / (side * step)) + 1, 0)
        axes.append(torch.linspace(0, extent - side, count, device=image.device))
    corners = torch.cartesian_prod(*axes)
    return torch.cat([corners, corners + size], 1)


def _refine(boxes: Tensor, step: float, scorer: _Scorer) -> tuple[Tensor, Tensor]:
    """Move each window to the best of the nine places around it, to make up for a coarse grid."""
    offsets = boxes.new_tensor([-step, 0, step])
    sizes = boxes[:, None, 2:] - boxes[:, None, :2]
    moved = boxes[:, None] + (torch.cartesian_prod(offsets, offsets) * sizes).repeat(1, 1, 2)
    scores, best = scorer(moved.flatten(0, 1)).view(len(boxes), -1).max(1)
    return moved.take_along_dim(best[:, None, None], 1)[:, 0], scores


def _choose_device(requested: str | None) -> str:
    obstacle = _why_no_cuda()
    if requested == "cuda" and obstacle:
        raise DemoError(f"--device cuda: {obstacle}")
    return requested or ("cpu" if obstacle else "cuda")


def _why_no_cuda() -> str | None:
    if torch.version.hip:
        return "this PyTorch is for ROCm, and detection_ops has no ROCm kernels"
    if not torch.cuda.is_available():
        return "PyTorch finds no GPU"
    return None if _C.has_cuda else "detection_ops was built without CUDA"


def _coins() -> Image.Image:
    try:
        from skimage import data
    except ModuleNotFoundError:
        raise DemoError("the default image needs a package: pip install scikit-image") from None
    return Image.fromarray(data.coins())


def _open(path: Path) -> Image.Image:
    """Return the image upright, as a viewer shows it: that is where the example was measured."""
    try:
        # Given a path, Pillow maps an uncompressed TIFF into memory, and scrambles a sideways one.
        with path.open("rb") as file, Image.open(file) as image:
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            return image
    except UnidentifiedImageError:
        raise DemoError(f"cannot read {path}: expected a JPEG, PNG or TIFF image") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise DemoError(f"cannot read {path}: {_reason(error)}") from None


def _decode(image: Image.Image) -> tuple[Image.Image, Tensor]:
    """Return an RGB picture to draw on, and the brightness to search."""
    if image.mode.startswith(("I", "F")):  # over 8 bits, which Pillow would clip and not scale
        grey = np.array(image, dtype=np.float32)
        known = np.isfinite(grey)  # a float TIFF marks missing data with NaN or infinity
        grey[~known] = grey[known].min() if known.any() else 0
        shown = (grey - grey.min()) * (255 / (np.ptp(grey) or 1))
        return Image.fromarray(shown.astype(np.uint8)).convert("RGB"), torch.from_numpy(grey)
    if image.has_transparency_data:  # what lies under a transparent pixel is arbitrary
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    picture = image.convert("RGB")
    return picture, torch.from_numpy(np.array(picture.convert("L"), dtype=np.float32))


def _save(picture: Image.Image, boxes: Tensor, example: Sequence[float], path: Path) -> None:
    draw = ImageDraw.Draw(picture)
    line = max(1, round(min(example[2] - example[0], example[3] - example[1]) / 30))
    for box in boxes.tolist():
        draw.rectangle(box, outline="lime", width=line)
    draw.rectangle(list(example), outline="yellow", width=line)
    try:
        picture.save(path)
    except (OSError, ValueError) as error:
        raise DemoError(f"cannot write {path}: {_reason(error)}") from None


def _reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
