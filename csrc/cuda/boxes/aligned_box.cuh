// A box in device memory.
#pragma once

#include "core/boxes/overlap.h"

namespace detection_ops::cuda {

// Aligned, so that it moves 16 bytes at a time.
template <typename T>
struct alignas(16) AlignedBox {
  Box<T> box;
};

}  // namespace detection_ops::cuda
