"""Cuts tilted objects upright out of a photograph, and draws their boxes.

    pip install scikit-image torchvision
    python examples/cut_upright.py
    python examples/cut_upright.py --photo ships.jpg --box 420 310 180 40 35

The default photograph is scikit-image's cup of coffee (Rachel Michetti, CC0).
"""

from __future__ import annotations

import argparse

import numpy as np
import skimage.data
import torch
from PIL import Image, ImageDraw, ImageOps
from torch import Tensor

import detection_ops as ops

SPOON, HANDLE = [386, 196, 88, 270, -11.5], [228, 268, 54, 88, -25]
GAP = 10  # pixels between the pictures


def cut_upright(photo: Image.Image, box: Tensor) -> Image.Image:
    """Return the inside of a cxcywhr box, pixel for pixel."""
    image = torch.tensor(np.asarray(photo), dtype=torch.float32).permute(2, 0, 1)
    width, height = box[2:4].round().int().tolist()
    (crop,) = ops.roi_align_rotated(image[None], [box[None]], (height, width))
    return Image.fromarray(crop.permute(1, 2, 0).round().byte().numpy())


def draw_boxes(photo: Image.Image, boxes: Tensor) -> None:
    pen = ImageDraw.Draw(photo)
    for corners in ops.box_convert(boxes, "cxcywhr", "xyxyxyxy").tolist():
        pen.polygon(corners, outline="cyan", width=2)
        pen.line(corners[:4], fill="yellow", width=4)  # the edge that comes out on top


def side_by_side(pictures: list[Image.Image]) -> Image.Image:
    width = sum(picture.width + GAP for picture in pictures) - GAP
    sheet = Image.new("RGB", (width, max(picture.height for picture in pictures)), "white")
    left = 0
    for picture in pictures:
        sheet.paste(picture, (left, 0))
        left += picture.width + GAP
    return sheet


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--photo")
    parser.add_argument(
        "--box",
        nargs=5,
        type=float,
        action="append",
        metavar=("CX", "CY", "W", "H", "DEGREES"),
        help="in pixels, and degrees counter-clockwise; may be repeated",
    )
    parser.add_argument("--output", default="upright.png")
    options = parser.parse_args()
    if options.photo and not options.box:
        parser.error("--photo needs a --box")
    boxes = torch.tensor(options.box or [SPOON, HANDLE])
    if not (boxes.isfinite().all() and (boxes[:, 2:4] >= 1).all()):
        parser.error("a --box must be finite, with sides of a pixel or more")

    if options.photo:
        try:
            # Given a path, Pillow scrambles an uncompressed TIFF that is stored sideways.
            with open(options.photo, "rb") as file:
                photo = ImageOps.exif_transpose(Image.open(file)).convert("RGB")
        except OSError as error:
            parser.error(f"--photo: {error}")
    else:
        photo = Image.fromarray(skimage.data.coffee())
    crops = [cut_upright(photo, box) for box in boxes]
    draw_boxes(photo, boxes)
    side_by_side([photo, *crops]).save(options.output)
    print(f"saved {options.output}")


if __name__ == "__main__":
    main()
