"""Small models of transformers, built from configs, and their inputs."""

import copy
import functools
import os

import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from tests.support.inputs import seeded

os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}  # read as it is imported
transformers = pytest.importorskip("transformers", minversion="5.17")

KINDS = ["deformable_detr", "grounding_dino", "mask2former", "rt_detr", "rt_detr_v2", "d_fine"]
SIBLINGS = ["deimv2", "lw_detr", "mm_grounding_dino", "omdet_turbo", "rf_detr"]
SIBLINGS += ["pp_doclayout_v2", "pp_doclayout_v3", "pp_doclayout_v4"]
WIDTH = 32  # the models normalise in 32 groups
SIZE = 96, 160

each_kind = pytest.mark.parametrize("kind", KINDS)


def _config(name, **settings):
    return transformers.AutoConfig.for_model(name, **settings)


def _resnet(name="resnet", stages=(2, 3, 4)):
    sizes = {"embedding_size": 8, "hidden_sizes": [16] * 4, "depths": [1] * 4}
    return _config(name, layer_type="basic", out_indices=list(stages), **sizes)


def _swin(stages):
    sizes = {"embed_dim": 8, "depths": [1] * 4, "num_heads": [1] * 4, "window_size": 2}
    return _config("swin", out_indices=stages, **sizes)


def _text(name):
    sizes = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_attention_heads": 2}
    tokens = {"bos_token_id": 101, "eos_token_id": 102}
    return _config(name, num_hidden_layers=1, vocab_size=1100, **tokens, **sizes)


def _settings(kind):
    detr = {"d_model": WIDTH, "num_queries": 7, "decoder_layers": 2, "decoder_ffn_dim": 16}
    detr |= {"decoder_n_points": 3}
    encoded = detr | {"encoder_layers": 1, "encoder_ffn_dim": 16}
    encoded |= {"encoder_attention_heads": 4, "decoder_attention_heads": 2}
    real_time = encoded | {"encoder_hidden_dim": WIDTH, "encoder_in_channels": [16] * 3}
    real_time |= {"decoder_in_channels": [WIDTH] * 3, "backbone_config": _resnet()}
    vit = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 16}
    vit |= {"out_indices": [1], "num_windows": 1, "image_size": max(SIZE)}
    match kind:
        case "deformable_detr":
            return encoded | {"backbone_config": _resnet()}
        case "grounding_dino" | "mm_grounding_dino":
            return encoded | {"backbone_config": _swin([2, 3, 4]), "text_config": _text("bert")}
        case "mask2former":
            sizes = dict.fromkeys(["feature_size", "mask_feature_size", "hidden_dim"], WIDTH)
            sizes |= {"encoder_feedforward_dim": 16, "dim_feedforward": 16, "num_queries": 7}
            layers = {"encoder_layers": 2, "decoder_layers": 2, "num_attention_heads": 2}
            return sizes | layers | {"backbone_config": _swin([1, 2, 3, 4])}
        case "rt_detr":
            return real_time
        case "rt_detr_v2":
            return real_time | {"decoder_offset_scale": 0.7}
        case "d_fine" | "deimv2":
            return real_time | {"decoder_n_points": [3, 6, 2], "decoder_offset_scale": 0.7}
        case "pp_doclayout_v2":
            order = {"hidden_size": WIDTH, "intermediate_size": 16, "num_attention_heads": 2}
            order |= {"num_hidden_layers": 1, "coordinate_size": 4, "shape_size": 8}
            classes = {"class_thresholds": [0.0, 0.0], "class_order": [0, 1]}
            return real_time | classes | {"reading_order_config": order}
        case "pp_doclayout_v3":
            return real_time | {"backbone_config": _resnet(stages=(1, 2, 3, 4)), "x4_feat_dim": 16}
        case "pp_doclayout_v4":
            return real_time | {"hidden_size": WIDTH}
        case "lw_detr":
            backbone = _config("lw_detr_vit", **vit)
            return detr | {"backbone_config": backbone, "projector_scale_factors": [2.0, 1.0]}
        case "rf_detr":
            return detr | {"backbone_config": _config("rf_detr_dinov2", **vit)}
        case "omdet_turbo":
            names = "class_embed text_projection_in text_projection_out"
            sizes = {f"{name}_dim": WIDTH for name in names.split()}
            sizes |= {"encoder_hidden_dim": 16, "decoder_hidden_dim": 16}
            sizes |= {"encoder_in_channels": [16] * 3, "vision_features_channels": [16] * 3}
            parts = {"backbone_config": _resnet(), "text_config": _text("clip_text_model")}
            parts |= {"apply_layernorm_after_vision_backbone": False}
            return sizes | parts | {"decoder_num_layers": 2, "num_queries": 7}


def build(kind, **settings):
    """Skips the test if this version of transformers does not have the model."""
    pytest.importorskip(f"transformers.models.{kind}")
    is_prompted = kind.endswith(("grounding_dino", "turbo"))
    task = "ZeroShotObjectDetection" if is_prompted else "ObjectDetection"
    task = "UniversalSegmentation" if kind == "mask2former" else task
    name = kind.replace("_", "-") if is_prompted else kind
    config = _config(name, **_settings(kind) | settings)
    torch.manual_seed(0)
    model = getattr(transformers, f"AutoModelFor{task}").from_config(config)
    # As initialised, many weights are zeros, and the rest so small that the features vanish.
    for layer in model.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
        elif isinstance(layer, nn.BatchNorm2d):
            layer.reset_parameters()
    for norm in frozen_norms_of(model).values():
        for buffer in norm.buffers():
            buffer.add_(torch.rand_like(buffer) / 4)
    return model.eval()


_built = functools.cache(build)


def small_model(kind, device="cpu", dtype=torch.float64):
    """In float64 by default, where there is no TF32, and rounding cannot decide a top-k."""
    return copy.deepcopy(_built(kind)).to(device, dtype)


def inputs_for(model):
    """Two images, of which the second is padded, and a prompt for the models that take one."""
    images = torch.randn(2, 3, *SIZE, generator=seeded(0))
    mask = torch.ones(2, *SIZE, dtype=torch.int64)
    mask[1, 64:], mask[1, :, 128:] = 0, 0
    inputs = {"pixel_values": images.to(model.dtype), "pixel_mask": mask}
    prompts = torch.tensor([[101, 7, 1012, 8, 9, 1012, 102], [101, 5, 6, 1012, 4, 1012, 102]])
    if "grounding" in model.config.model_type:
        inputs["input_ids"] = prompts
    if model.config.model_type == "omdet-turbo":
        del inputs["pixel_mask"]
        inputs["classes_structure"] = torch.tensor([1, 1])
        for text in ("classes", "tasks"):
            inputs |= {f"{text}_input_ids": prompts, f"{text}_attention_mask": prompts.sign()}
    return {name: tensor.to(model.device) for name, tensor in inputs.items()}


def floats_in(outputs):
    leaves = tree_leaves(outputs)
    return [x for x in leaves if isinstance(x, torch.Tensor) and x.is_floating_point()]


def backward(outputs):
    """Takes the same random gradient back from each output, whatever its layout."""
    wanted = [output for output in floats_in(outputs) if output.requires_grad]
    gradients = [torch.randn(x.shape, generator=seeded(i)).to(x) for i, x in enumerate(wanted)]
    torch.autograd.backward(wanted, gradients)


@torch.no_grad()
def infer(model, **options):
    return floats_in(model.eval()(**inputs_for(model), **options))


def train(model):
    """Returns the outputs, and the gradient of each parameter that has one."""
    torch.manual_seed(0)
    model.train().zero_grad()
    outputs = model(**inputs_for(model))
    backward(outputs)
    return floats_in(outputs), gradients_of(model)


def gradients_of(module):
    return {name: p.grad for name, p in module.named_parameters() if p.grad is not None}


def attention_of(model):
    """The modules that predict where to sample, by name."""
    return {name: m for name, m in model.named_modules() if hasattr(m, "sampling_offsets")}


def frozen_norms_of(model):
    return {n: m for n, m in model.named_modules() if "FrozenBatchNorm" in type(m).__name__}
