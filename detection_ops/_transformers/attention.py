"""What replaces the `forward` of each kind of transformers' deformable attention.

Locations are computed in the stock order, so that they round alike. Where stock waits for the
device to compare the shapes with the values' length, the op does it on the host.

The stock code runs under `torch.jit.trace`, which would keep the op's shapes as constants.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from detection_ops._ops.deform.attention import ms_deform_attn
from detection_ops._transformers.replacement import Replacement

Shapes = Sequence[tuple[int, int]]


class Sampling(Replacement):
    """The module without weights that Deformable DETR and most of its successors sample with."""

    def forward(
        self,
        value: Tensor,
        value_spatial_shapes: Tensor,
        value_spatial_shapes_list: Shapes,
        level_start_index: Tensor,
        sampling_locations: Tensor,
        attention_weights: Tensor,
        im2col_step: int,
    ) -> Tensor:
        samples = sampling_locations, attention_weights
        if torch.jit.is_tracing():
            levels = value_spatial_shapes, value_spatial_shapes_list, level_start_index
            return super().forward(value, *levels, *samples, im2col_step)
        return ms_deform_attn(value, value_spatial_shapes_list, *samples)


class Mask2FormerAttention(Replacement):
    stock_attributes = (
        "attention_weights d_model n_heads n_levels n_points output_proj sampling_offsets "
        "value_proj"
    )
    stock_function = "multi_scale_deformable_attention"

    def forward(
        self: Any,
        hidden_states: Tensor,
        attention_mask: Tensor | None = None,
        encoder_hidden_states: Any = None,
        encoder_attention_mask: Tensor | None = None,
        position_embeddings: Tensor | None = None,
        reference_points: Any = None,
        spatial_shapes_list: Any = None,
        level_start_index: Tensor | None = None,
        output_attentions: bool = False,
    ) -> tuple[Tensor, Tensor]:
        if reference_points.shape[-1] != 2 or torch.jit.is_tracing():
            return super().forward(
                hidden_states,
                attention_mask,
                encoder_hidden_states,
                encoder_attention_mask,
                position_embeddings,
                reference_points,
                spatial_shapes_list,
                level_start_index,
                output_attentions,
            )
        value = self.value_proj(encoder_hidden_states)
        if attention_mask is not None:  # true for padding, unlike the other models'
            value = torch.where(attention_mask[..., None], 0, value)
        queries = self.with_pos_embed(hidden_states, position_embeddings)
        offsets, weights = _offsets_and_weights(self, queries)
        offsets, weights = (x.unflatten(3, (self.n_levels, -1)) for x in (offsets, weights))
        # Made on the device, it would wait for all the work queued there.
        sizes = torch.tensor([[(w, h)] for h, w in spatial_shapes_list], device="cpu")
        sizes = sizes.to(offsets.device, non_blocking=True)
        locations = reference_points[:, :, None, :, None] + offsets / sizes
        value = value.unflatten(2, (self.n_heads, -1))
        output = ms_deform_attn(value, spatial_shapes_list, locations, weights)
        return self.output_proj(output), weights


class RTDetrV2Attention(Replacement):
    stock_attributes = (
        "attention_weights d_model method n_heads n_levels n_points n_points_list n_points_scale "
        "offset_scale output_proj sampling_offsets value_proj"
    )
    stock_function = "multi_scale_deformable_attention_v2"

    def forward(
        self: Any,
        hidden_states: Tensor,
        attention_mask: Tensor | None = None,
        encoder_hidden_states: Any = None,
        encoder_attention_mask: Tensor | None = None,
        position_embeddings: Tensor | None = None,
        reference_points: Any = None,
        spatial_shapes: Tensor | None = None,
        spatial_shapes_list: Any = None,
        level_start_index: Tensor | None = None,
        **kwargs: Any,
    ) -> tuple[Tensor, Tensor]:
        if self.method != "default" or reference_points.shape[-1] != 4 or torch.jit.is_tracing():
            return super().forward(
                hidden_states,
                attention_mask,
                encoder_hidden_states,
                encoder_attention_mask,
                position_embeddings,
                reference_points,
                spatial_shapes,
                spatial_shapes_list,
                level_start_index,
                **kwargs,
            )
        value = self.value_proj(encoder_hidden_states)
        if attention_mask is not None:
            value = torch.where(attention_mask[..., None], value, 0)
        if position_embeddings is not None:
            hidden_states = hidden_states + position_embeddings
        offsets, weights = _offsets_and_weights(self, hidden_states)
        shares = self.n_points_scale.to(hidden_states.dtype)
        locations = _in_boxes(reference_points, offsets, shares, self.offset_scale)
        value = value.unflatten(2, (self.n_heads, -1))
        output = ms_deform_attn(
            value, spatial_shapes_list, locations, weights, points_per_level=self.n_points_list
        )
        return self.output_proj(output), weights


class DFineAttention(Replacement):
    stock_attributes = (
        "attention_weights d_model decoder_method ms_deformable_attn_core n_heads n_levels "
        "num_points_list num_points_scale offset_scale sampling_offsets"
    )

    def forward(
        self: Any,
        hidden_states: Tensor,
        attention_mask: Tensor | None = None,
        reference_points: Any = None,
        encoder_hidden_states: Any = None,
        spatial_shapes: Tensor | None = None,
        spatial_shapes_list: Any = None,
        **kwargs: Any,
    ) -> tuple[Tensor, Tensor]:
        is_usual = attention_mask is None and reference_points.shape[-1] == 4
        if self.decoder_method != "default" or not is_usual or torch.jit.is_tracing():
            return super().forward(
                hidden_states,
                attention_mask,
                reference_points,
                encoder_hidden_states,
                spatial_shapes,
                spatial_shapes_list,
                **kwargs,
            )
        value = encoder_hidden_states.unflatten(2, (self.n_heads, -1))
        offsets, weights = _offsets_and_weights(self, hidden_states)
        shares = self.num_points_scale.to(hidden_states.dtype)
        locations = _in_boxes(reference_points, offsets, shares, self.offset_scale)
        output = ms_deform_attn(
            value, spatial_shapes_list, locations, weights, points_per_level=self.num_points_list
        )
        if output.itemsize == 2 and torch.is_autocast_enabled("cuda" if output.is_cuda else "cpu"):
            output = output.float()  # as stock's is, and here no projection follows to round it
        return output, weights


def _offsets_and_weights(module: Any, queries: Tensor) -> tuple[Tensor, Tensor]:
    """`[B, Q, M, T, 2]` and `[B, Q, M, T]`, for the `T` points of all levels."""
    offsets = module.sampling_offsets(queries).unflatten(2, (module.n_heads, -1, 2))
    logits = module.attention_weights(queries).unflatten(2, (module.n_heads, -1))
    return offsets, logits.softmax(-1)


def _in_boxes(boxes: Tensor, offsets: Tensor, shares: Tensor, scale: float) -> Tensor:
    """Locations about the centres of `[B, Q, 1, 4]` boxes. `shares` is 1 / a level's points."""
    centres, sizes = boxes[:, :, None].chunk(2, -1)
    return centres + offsets * shares[:, None] * sizes * scale
