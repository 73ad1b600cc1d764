// The deformable ops' kernel variants on the CPU. tuning.h has the thresholds that choose them.
#pragma once

#include "core/variant.h"

namespace detection_ops::cpu::variants {

// Copies each head's values to a dense map, instead of reading them in place.
inline Variant staged_values("cpu.ms_deform_attn.staged_values");
// Adds to a dense map for each head, instead of to the gradient in place. Half types always do.
inline Variant staged_sums("cpu.ms_deform_attn.staged_sums");
// Shares a slice's gradient among the threads, instead of giving each thread whole slices.
inline Variant binned_scatter("cpu.deform.binned_scatter");

}  // namespace detection_ops::cpu::variants
