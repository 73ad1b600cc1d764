// Puts NMS's boxes in order.
#pragma once

#include "cuda/device.cuh"
#include "cuda/solve.h"

namespace detection_ops::cuda {

template <typename T>
struct alignas(16) StoredBox {
  Box<T> box;
};

template <typename T>
struct BoxList {
  StoredBox<T>* boxes;
  uint64_t* groups;  // null if there is one group

  static BoxList allocate(int count, bool grouped, Context& context) {
    return {context.allocate<StoredBox<T>>(count),
            grouped ? context.allocate<uint64_t>(count) : nullptr};
  }
};

// Sanitised boxes by descending score, then ascending row.
template <typename T>
struct RankedBoxes : BoxList<T> {
  int* rows;
};

// T is float or double.
template <typename T>
RankedBoxes<T> rank_by_score(const Nms& problem, Context& context);

}  // namespace detection_ops::cuda
