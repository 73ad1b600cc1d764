"""Runs torchvision's convolutional blocks with their batch norms, sums and ReLUs fused.

In half precision those passes over the activations take about as long as the convolutions. So each
call folds the norms into copies of the weights, which are far smaller, and cuDNN applies the bias,
the residual and the ReLU as it writes a convolution's output. Nothing is kept between calls.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models._utils import IntermediateLayerGetter
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.rpn import RPNHead
from torchvision.models.resnet import BasicBlock, Bottleneck
from torchvision.ops import FeaturePyramidNetwork, FrozenBatchNorm2d

from detection_ops._models.part import has_stock_call
from detection_ops._runtime.naming import home_of
from detection_ops._runtime.torch_private import may_have_forward_hooks

Runner = Callable[[nn.Module, Any], Any]
Maps = dict[str, Tensor]

_VECTOR = 8  # channels in 16 bytes, a multiple of which cuDNN's fused kernels need
_POINTWISE = (1, 1), (1, 1), (0, 0), (1, 1), 1  # kernel size, stride, padding, dilation, groups
_NORM_TENSORS = "weight", "bias", "running_mean", "running_var"

# The methods that a class's `forward` leaves its work to.
_HELPERS: dict[type, tuple[str, ...]] = {
    nn.Conv2d: ("_conv_forward",),
    FeaturePyramidNetwork: ("get_result_from_inner_blocks", "get_result_from_layer_blocks"),
}


def runner_for(model: nn.Module, images: Tensor) -> Runner:
    """Calls a module of `model` on its one input. A compiler does its own fusing."""
    if torch.compiler.is_compiling() or not _suits_cudnn(model, images):
        return _call
    return Fuser(model, _compute_type(images))


def _call(module: nn.Module, x: Any) -> Any:
    return module(x)


def _compute_type(images: Tensor) -> torch.dtype:
    is_cast = torch.is_autocast_enabled("cuda") and images.dtype != torch.float64
    return torch.get_autocast_dtype("cuda") if is_cast else images.dtype


def _suits_cudnn(model: nn.Module, images: Tensor) -> bool:
    """Half precision in channels-last, which a convolution takes from its input or its weight."""
    operands = images, next(model.parameters())
    return (
        images.is_cuda
        and torch.backends.cudnn.enabled
        and _compute_type(images) in (torch.float16, torch.bfloat16)
        and any(x.is_contiguous(memory_format=torch.channels_last) for x in operands)
    )


class Fuser:
    """A module that it does not know, or that has a hook or a patch, is called as it is."""

    def __init__(self, model: nn.Module, dtype: torch.dtype) -> None:
        self._dtype = dtype
        self._affine = _scales_and_shifts([m for m in model.modules() if _is_fixed_norm(m)], dtype)

    def __call__(self, module: Any, x: Any) -> Any:
        if _runs_as(module, nn.Sequential):
            return self._chain(list(module), x)
        if _runs_as(module, BackboneWithFPN):
            return self(module.fpn, self(module.body, x))
        if _runs_as(module, IntermediateLayerGetter):
            return self._stages(module, x)
        if _runs_as(module, Bottleneck) or _runs_as(module, BasicBlock):
            return self._residual_block(module, x)
        if _runs_as(module, FeaturePyramidNetwork) and _has_a_level_for_each(module, x):
            return self._pyramid(module, x)
        if _runs_as(module, RPNHead):
            hidden = [self(module.conv, level) for level in x]
            return [module.cls_logits(y) for y in hidden], [module.bbox_pred(y) for y in hidden]
        return module(x)

    def _stages(self, body: Any, x: Tensor) -> Maps:
        maps, layers = OrderedDict(), []
        for name, layer in body.items():
            layers.append(layer)
            if name in body.return_layers:
                x = maps[body.return_layers[name]] = self._chain(layers, x)
                layers = []
        return maps

    def _chain(self, layers: list[Any], x: Any) -> Any:
        while layers:
            conv, *layers = layers
            if not _is_plain_conv(conv):
                x = self(conv, x)
                continue
            norm = layers.pop(0) if layers and layers[0] in self._affine else None
            relu = layers.pop(0) if layers and _runs_as(layers[0], nn.ReLU) else None
            x = self._convolve(conv, x, *self._folded(conv, norm), relu=relu is not None)
        return x

    def _residual_block(self, block: Any, x: Tensor) -> Tensor:
        layers = [block.conv1, block.bn1, block.relu, block.conv2, block.bn2]
        if isinstance(block, Bottleneck):
            layers += [block.relu, block.conv3, block.bn3]
        *layers, conv, norm = layers
        if not (self._can_fold(conv, norm) and _runs_as(block.relu, nn.ReLU)):
            return block(x)
        weight, bias = self._folded(conv, norm)
        shortcut = block.downsample
        if _runs_as(shortcut, nn.Sequential) and len(shortcut) == 2 and self._can_fold(*shortcut):
            # Its bias joins the other, which saves a pass over the sum.
            its_weight, its_bias = self._folded(*shortcut)
            residual, bias = self._convolve(shortcut[0], x, its_weight, None), bias + its_bias
        else:
            residual = x if shortcut is None else shortcut(x)
        return self._convolve(conv, self._chain(layers, x), weight, bias, True, residual)

    def _pyramid(self, fpn: Any, x: Maps) -> Maps:
        names, maps = list(x), list(x.values())
        results: list[Tensor] = []
        coarser = None
        for level in reversed(range(len(maps))):
            lateral = self(fpn.inner_blocks[level], maps[level])
            coarser = lateral if coarser is None else _plus_upsampled(lateral, coarser)
            results.insert(0, self(fpn.layer_blocks[level], coarser))
        if fpn.extra_blocks is not None:
            results, names = fpn.extra_blocks(results, maps, names)
        return OrderedDict(zip(names, results, strict=False))

    def _can_fold(self, conv: nn.Module, norm: nn.Module) -> bool:
        return _is_plain_conv(conv) and norm in self._affine

    def _folded(self, conv: Any, norm: nn.Module | None) -> tuple[Tensor, Any]:
        """The weight and the bias, if any, of the two as one convolution."""
        weight, bias = conv.weight, conv.bias
        if norm is None:
            return weight.to(self._dtype), None if bias is None else bias.to(self._dtype)
        scale, shift = self._affine[norm]
        folded = torch.empty_like(weight, dtype=self._dtype, memory_format=torch.channels_last)
        torch.mul(weight, scale.view(-1, 1, 1, 1), out=folded)
        return folded, shift if bias is None else (bias * scale + shift).to(self._dtype)

    def _convolve(
        self,
        conv: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        relu: bool = False,
        residual: Tensor | None = None,
    ) -> Tensor:
        x = x.to(self._dtype, memory_format=torch.channels_last)
        settings = conv.stride, conv.padding, conv.dilation, conv.groups
        is_aligned = conv.in_channels % _VECTOR == conv.out_channels % _VECTOR == 0
        if relu and is_aligned and conv.groups == 1:
            if residual is None:
                return torch.cudnn_convolution_relu(x, weight, bias, *settings)
            residual = residual.to(self._dtype, memory_format=torch.channels_last)
            return torch.cudnn_convolution_add_relu(x, weight, residual, 1, bias, *settings)
        if bias is not None and (conv.kernel_size, *settings) == _POINTWISE:
            # cuBLAS adds the bias as it writes, where PyTorch's convolution takes another pass.
            y = functional.linear(x.movedim(1, -1), weight.flatten(1), bias).movedim(-1, 1)
        else:
            y = functional.conv2d(x, weight, bias, *settings)
        y = y if residual is None else y.add_(residual)
        return y.relu_() if relu else y


def _has_a_level_for_each(fpn: Any, maps: Maps) -> bool:
    return len(fpn.inner_blocks) == len(fpn.layer_blocks) == len(maps)


def _plus_upsampled(fine: Tensor, coarse: Tensor) -> Tensor:
    rows, columns = coarse.shape[2:]
    if fine.shape[2:] != (2 * rows, 2 * columns):
        return fine + functional.interpolate(coarse, fine.shape[2:], mode="nearest")
    # Broadcasting over each 2x2 block makes no upsampled copy.
    blocks = fine.unflatten(3, (columns, 2)).unflatten(2, (rows, 2))
    return (blocks + coarse[:, :, :, None, :, None]).flatten(4).flatten(2, 3)


def _scales_and_shifts(
    norms: Sequence[Any], dtype: torch.dtype
) -> dict[nn.Module, tuple[Tensor, Tensor]]:
    """Each norm as `x * scale + shift`, in a few launches for all those with one `eps`."""
    affine: dict[nn.Module, tuple[Tensor, Tensor]] = {}
    for eps in {norm.eps for norm in norms}:
        alike = [norm for norm in norms if norm.eps == eps]
        joined = torch.cat([getattr(norm, name) for name in _NORM_TENSORS for norm in alike])
        weight, bias, mean, variance = joined.to(torch.promote_types(dtype, torch.float32)).chunk(4)
        scale = weight * (variance + eps).rsqrt()
        shift = bias.addcmul(mean, scale, value=-1).to(dtype)
        counts = [len(norm.weight) for norm in alike]
        pairs = zip(scale.split(counts), shift.split(counts), strict=True)
        affine.update(zip(alike, pairs, strict=True))
    return affine


def _is_fixed_norm(module: Any) -> bool:
    if _runs_as(module, nn.BatchNorm2d):
        has_all = all(getattr(module, name) is not None for name in _NORM_TENSORS)
        return has_all and not module.training
    return _runs_as(module, FrozenBatchNorm2d)


def _is_plain_conv(module: Any) -> bool:
    return (
        type(module) is nn.Conv2d
        and _runs_as(module, nn.Conv2d)
        and module.padding_mode == "zeros"
        and all(map(_is_pair, (module.stride, module.padding, module.dilation)))
    )


def _is_pair(setting: object) -> bool:
    """`conv2d` also takes one number, or a padding's name. cuDNN's fused calls do not."""
    return isinstance(setting, (tuple, list)) and len(setting) == 2


def _runs_as(module: Any, kind: Any) -> bool:
    """Whether calling it runs the code that `kind` was written with, and nothing else."""
    return (
        isinstance(module, kind)
        and all(_inherits(module, kind, name) for name in ("forward", *_HELPERS.get(kind, ())))
        and has_stock_call(module)
        and not may_have_forward_hooks(module)
    )


def _inherits(module: nn.Module, kind: type, name: str) -> bool:
    method = getattr(kind, name, None)
    is_original = home_of(method) == kind.__module__
    return is_original and getattr(getattr(module, name), "__func__", None) is method
