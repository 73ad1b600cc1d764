"""The `model` rows of transformers' models. It is optional, and imported only to build one.

In half precision one rounding can change which queries a top-k picks, or what a mask hides. So a
row's result is the last tensor that deformable attention leads to with no such choice on the way.
"""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from benchmarks.harness.checks import WrongResultError
from benchmarks.harness.implementations import random_gradient

# Of a tensor's norm. Rounding moves a few samples into the next pixel, where gradients differ.
_OUTPUT_TOLERANCE = 0.05
_GRADIENT_TOLERANCE = 0.25
# In BERT's vocabulary: the start, seven classes of one word and a full stop each, and the end.
_PROMPT = [101, *(token for word in range(2000, 2007) for token in (word, 1012)), 102]

Architecture = Literal[
    "deformable_detr", "grounding_dino", "mask2former", "rt_detr", "rt_detr_v2", "d_fine"
]
Autocast = Callable[[], AbstractContextManager[object]]


class _Recipe(NamedTuple):
    kind: str  # its class
    settings: dict[str, Any]  # where it is not the default config
    result: str = "last_hidden_state"


RECIPES: dict[str, _Recipe] = {
    # The default is timm's ResNet-50, which would be one more package.
    "deformable_detr": _Recipe(
        "DeformableDetrForObjectDetection",
        {"backbone_config": {"model_type": "resnet", "out_indices": [2, 3, 4]}},
    ),
    "grounding_dino": _Recipe(
        "GroundingDinoForObjectDetection", {}, "encoder_last_hidden_state_vision"
    ),
    "mask2former": _Recipe(
        "Mask2FormerForUniversalSegmentation", {}, "pixel_decoder_last_hidden_state"
    ),
    "rt_detr": _Recipe("RTDetrForObjectDetection", {}),
    "rt_detr_v2": _Recipe("RTDetrV2ForObjectDetection", {}),
    "d_fine": _Recipe("DFineForObjectDetection", {"decoder_n_points": [3, 6, 3]}),
}


def build(
    architecture: str, classes: int | None, images: Sequence[Tensor], autocast: Autocast
) -> nn.Module:
    """Return the stock model, with random weights that give features of a trained one's size."""
    os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    import transformers

    recipe, device = RECIPES[architecture], images[0].device
    kind = getattr(transformers, recipe.kind)
    config = kind.config_class(**copy.deepcopy(recipe.settings), num_labels=classes or 80)
    with device:  # where drawing the weights takes far less time
        model: Any = kind(config).to(device).eval()
    if architecture == "deformable_detr":  # the stages that train in timm's backbone
        model.model.backbone.model.encoder.stages[1:].requires_grad_()

    for attention in _attention(model):  # these start as zeros, which would treat all queries alike
        for layer in (attention.sampling_offsets, attention.attention_weights):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
    with ExitStack() as hooks:
        for layer in model.modules():
            if isinstance(layer, nn.Conv2d):
                hooks.enter_context(layer.register_forward_hook(_normalise))
            elif isinstance(layer, nn.BatchNorm2d):  # RT-DETR's start with scales close to zero
                layer.reset_parameters()
        step(architecture, model, images, autocast)()
    return model


def _normalise(layer: nn.Conv2d, _inputs: object, output: Tensor) -> Tensor:
    """Untrained batch norms do nothing, so the features would vanish or overflow."""
    deviation = output.float().std()
    for parameter in layer.parameters():
        parameter.div_(deviation)
    return output / deviation


def _attention(model: nn.Module) -> list[Any]:
    return [module for module in model.modules() if hasattr(module, "sampling_offsets")]


def step(
    architecture: str, model: Any, images: Sequence[Tensor], autocast: Autocast
) -> Callable[[], list[Tensor]]:
    """Return a call that gives the row's result, and in training the attention's gradients."""
    pixels, result = torch.stack(list(images)), RECIPES[architecture].result
    inputs = {"pixel_values": pixels}
    if architecture == "grounding_dino":
        inputs["input_ids"] = torch.tensor([_PROMPT] * len(pixels), device=pixels.device)

    @torch.no_grad()
    def infer() -> list[Tensor]:
        with autocast():
            return [model(**inputs)[result]]

    def train() -> list[Tensor]:
        with autocast():
            outputs = model(**inputs)
        # In place of the loss, whose matching runs on the host and would hide the model's time.
        torch.autograd.backward([outputs.logits, outputs.pred_boxes], of_heads)
        gradients = [weight.grad for weight in weights]
        model.zero_grad()
        return [outputs[result].detach(), *gradients]

    if not model.training:
        return infer
    weights = [weight for module in _attention(model) for weight in module.parameters()]
    queries = len(pixels), model.config.num_queries
    of_heads = [random_gradient(pixels, (*queries, n), 0) for n in (model.config.num_labels, 4)]
    return train


class TensorsCheck:
    """Compares a result and any gradients with the stock model's, each in its norm."""

    def __init__(self, expected: Sequence[Tensor]) -> None:
        self._expected = expected

    def __call__(self, results: Sequence[Tensor], exact: bool) -> None:
        for i, (found, expected) in enumerate(zip(results, self._expected, strict=True)):
            what, most = (
                ("a gradient", _GRADIENT_TOLERANCE) if i else ("the result", _OUTPUT_TOLERANCE)
            )
            error = float((found.float() - expected.float()).norm() / expected.float().norm())
            if not error <= most:  # as when either is NaN, or both are zeros
                raise WrongResultError(f"{what} differs from the stock model's by {error:.0%}")
