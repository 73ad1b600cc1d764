// The kernel variants of the ops on boxes on the CPU. tuning.h has the thresholds that choose them.
#pragma once

#include "core/variant.h"

namespace detection_ops::cpu::variants {

// Instead of a comparison sort.
inline Variant radix_sort("cpu.nms.radix_sort");
// Instead of testing against every kept box.
inline Variant bvh("cpu.nms.bvh");
// Keeps only the best candidates of a scan, instead of all that pass.
inline Variant streaming_select("cpu.multiclass_nms.streaming_select");
// Sorts the candidates lazily, instead of all at once.
inline Variant partial_sort("cpu.multiclass_nms.partial_sort");

}  // namespace detection_ops::cpu::variants
