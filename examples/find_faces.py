"""Finds faces with MTCNN (Zhang et al., 2016), a trained cascade of three small networks.

    pip install --no-deps facenet-pytorch && pip install requests scikit-image torchvision tqdm
    python examples/find_faces.py [photo.jpg]

facenet-pytorch supplies the networks and their weights. Every crop and resize here is `roi_align`,
and every suppression is `nms` or `batched_nms`.
"""

from __future__ import annotations

import argparse
from importlib import resources
from types import ModuleType

import numpy as np
import skimage.data
import torch
from facenet_pytorch import ONet, PNet, RNet
from PIL import Image, ImageOps
from torch import Tensor, nn

import detection_ops

WINDOW, STRIDE = 12, 2  # of the first network, in pixels
SMALLEST_FACE, PYRAMID_STEP = 20, 0.709


class FaceFinder(nn.Module):
    """`ops` is `detection_ops` or `torchvision.ops`."""

    def __init__(self, ops: ModuleType = detection_ops) -> None:
        super().__init__()
        self.ops = ops
        self.proposer, self.refiner, self.judge = trained(PNet), trained(RNet), trained(ONet)

    @torch.no_grad()
    def forward(self, photo: Tensor) -> tuple[Tensor, Tensor]:
        """Return the boxes and scores of the faces in [H, W, 3] RGB values from 0 to 255."""
        image = (photo.permute(2, 0, 1)[None] - 127.5) / 128
        boxes = self.propose(image)
        boxes, _ = self.review(self.refiner, 24, image, boxes, least_score=0.7, iou=0.7)
        return self.review(self.judge, 48, image, boxes, least_score=0.9, iou=0.3)

    def propose(self, image: Tensor) -> Tensor:
        """Slide the first network over the image at every scale."""
        height, width = image.shape[2:]
        whole = image.new_tensor([[0, 0, width, height]])
        found: list[tuple[Tensor, Tensor, Tensor]] = []
        scale = WINDOW / SMALLEST_FACE
        while scale * min(height, width) >= WINDOW:
            size = round(height * scale), round(width * scale)
            shifts, odds = self.proposer(self.ops.roi_align(image, [whole], size, aligned=True))
            y, x = (odds[0, 1] > 0.6).nonzero().unbind(1)
            corner = STRIDE * torch.stack([x, y], 1).to(image.dtype)
            boxes = shifted(torch.cat([corner, corner + WINDOW], 1) / scale, shifts[0, :, y, x].T)
            found.append((boxes, odds[0, 1, y, x], torch.full_like(x, len(found))))
            scale *= PYRAMID_STEP
        if not found:
            return whole[:0]
        boxes, scores, levels = (torch.cat(column) for column in zip(*found, strict=True))
        kept = self.ops.batched_nms(boxes, scores, levels, 0.5)
        return boxes[kept][self.ops.nms(boxes[kept], scores[kept], 0.7)]

    def review(
        self,
        network: nn.Module,
        side: int,
        image: Tensor,
        boxes: Tensor,
        least_score: float,
        iou: float,
    ) -> tuple[Tensor, Tensor]:
        """Let a larger network score and move each box."""
        if len(boxes) == 0:  # which facenet-pytorch's networks cannot take
            return boxes, boxes[:, 0]
        boxes = squared(boxes)
        shifts, *_, odds = network(self.ops.roi_align(image, [boxes], side, aligned=True))
        likely = odds[:, 1] > least_score
        boxes, scores = shifted(boxes, shifts)[likely], odds[likely, 1]
        kept = self.ops.nms(boxes, scores, iou)
        return boxes[kept], scores[kept]


def trained(kind: type[nn.Module]) -> nn.Module:
    # Newer PyTorch reads these old files only as full pickles. That trusts facenet-pytorch no more
    # than importing it does.
    network = kind(pretrained=False)
    weights = resources.files("facenet_pytorch") / f"data/{kind.__name__.lower()}.pt"
    with weights.open("rb") as file:
        network.load_state_dict(torch.load(file, weights_only=False))
    return network


def shifted(boxes: Tensor, shifts: Tensor) -> Tensor:
    """The networks give each edge's move as a share of the box's size."""
    return boxes + shifts * (boxes[:, 2:] - boxes[:, :2]).repeat(1, 2)


def squared(boxes: Tensor) -> Tensor:
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    half = (boxes[:, 2:] - boxes[:, :2]).amax(1, keepdim=True) / 2
    return torch.cat([centres - half, centres + half], 1)


def read_upright(path: str) -> np.ndarray:
    # Given a path, Pillow scrambles an uncompressed TIFF that is stored sideways.
    with open(path, "rb") as file:
        return np.array(ImageOps.exif_transpose(Image.open(file)).convert("RGB"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photo", nargs="?", help="by default, scikit-image's astronaut")
    path = parser.parse_args().photo
    photo = read_upright(path) if path else skimage.data.astronaut()
    boxes, scores = FaceFinder().eval()(torch.tensor(photo, dtype=torch.float32))
    print(f"faces: {len(boxes)}")
    for box, score in zip(boxes.round().int().tolist(), scores.tolist(), strict=True):
        print(f"{box} with score {score:.3f}")


if __name__ == "__main__":
    main()
