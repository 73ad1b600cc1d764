// Constants that change the speed of the losses on CUDA.
#pragma once

namespace detection_ops::cuda::tuning {

constexpr int kFocalThreads = 256;

}  // namespace detection_ops::cuda::tuning
