"""Compiles torchvision's Mask R-CNN into a package that detect.cpp runs with no Python.

python examples/cpp/export.py model.pt2 --device cuda
"""

from __future__ import annotations

import argparse
from pathlib import Path

import torch
from torch import Tensor, nn
from torchvision.models.detection import maskrcnn_resnet50_fpn

import detection_ops as ops


class InOrder(ops.StaticDetector):
    """In C++ the results are a list, with no names."""

    def forward(self, images: Tensor, image_sizes: Tensor) -> list[Tensor]:  # type: ignore[override]
        found = super().forward(images, image_sizes)
        return [found[name] for name in ("boxes", "scores", "labels", "masks", "counts")]


def export(model: nn.Module, height: int, width: int, path: Path) -> None:
    device = next(model.parameters()).device
    image = torch.zeros(1, 3, height, width, device=device)
    size = torch.tensor([[height, width]], device=device)
    torch._inductor.aoti_compile_and_package(
        torch.export.export(InOrder(model.eval()), (image, size)),
        package_path=str(path),
        inductor_configs={"aot_inductor.metadata": {"height": str(height), "width": str(width)}},
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("package", type=Path, help="the file to write, ending in .pt2")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument(
        "--size",
        nargs=2,
        type=int,
        default=(800, 1216),
        metavar=("HEIGHT", "WIDTH"),
        help="what each image is scaled to fit (default: %(default)s)",
    )
    parser.add_argument(
        "--weights", type=Path, help="a state dict (default: download torchvision's, for COCO)"
    )
    args = parser.parse_args()
    if args.weights:
        state = torch.load(args.weights, map_location="cpu")
        classes = len(state["roi_heads.box_predictor.cls_score.bias"])
        model = maskrcnn_resnet50_fpn(weights_backbone=None, num_classes=classes)
        model.load_state_dict(state)
    else:
        model = maskrcnn_resnet50_fpn(weights="DEFAULT")
    height, width = args.size
    export(model.to(args.device), height, width, args.package)


if __name__ == "__main__":
    main()
