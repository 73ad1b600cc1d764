// A box in device memory.
#pragma once

#include "core/boxes/rotated_overlap.h"

namespace detection_ops::cuda {

// Aligned, so that it moves 16 bytes at a time.
template <typename Shape>
struct alignas(16) AlignedShape {
  Shape box;
};

template <typename T>
using AlignedBox = AlignedShape<Box<T>>;

// The copy keeps the alignment, and only the hull's part of it is loaded.
template <typename T>
__device__ __forceinline__ Box<T> load_hull(AlignedShape<RotatedShape<T>> stored) {
  return stored.box.hull;
}

}  // namespace detection_ops::cuda
