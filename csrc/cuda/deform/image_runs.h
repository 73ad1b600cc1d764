// Launches count in ints, so a large batch is taken a run of images at a time.
#pragma once

#include <stdexcept>

#include "core/deform/runs.h"

namespace detection_ops::cuda {

// What one launch counts in an int, with room for a last block to run past it.
constexpr int64_t kMaxCount = INT32_MAX - (1 << 20);

// How many `images` a launch can take, if each has `count` of something.
inline int images_per_run(int images, int64_t count) {
  if (count > kMaxCount) {
    throw std::length_error(
        "detection_ops: on CUDA, an image must have under 2^31 samples and pixels over all heads");
  }
  return static_cast<int>(min(kMaxCount / count, images));
}

}  // namespace detection_ops::cuda
