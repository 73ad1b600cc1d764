// The gradient of pasted masks, as a gather that reads only each box's pixels. A block takes a row
// of texels. Its threads sum adjacent columns of pixels into shared memory, with coalesced loads,
// and then a thread for each texel sums across those. Bound by latency.

#include "cuda/common/division.cuh"
#include "cuda/common/launch.cuh"
#include "cuda/masks/solve.h"

namespace detection_ops::cuda {

namespace {

constexpr int kThreads = 256;

template <typename T>
__global__ void __launch_bounds__(kThreads)
    paste_backward_kernel(const __grid_constant__ PasteMasksBackward problem,
                          FastDivmod by_height) {
  using W = Wide<T>;
  __shared__ W line[kThreads];
  const auto [index, row] = by_height.divmod(blockIdx.x);
  const View4d& images = problem.images;
  const PlacedMask<T> mask = problem.placed<T>(index);
  const Span rows = mask.rows.pixels_reading(row);
  if (rows.empty()) {  // as most are, where the mask is larger than its box
    for (int texel = threadIdx.x; texel < problem.masks.width; texel += kThreads) {
      *problem.masks.at<T>(index, 0, row, texel) = T{};
    }
    return;
  }
  const Span box = mask.columns.pixels;

  for (int first_texel = 0; first_texel < problem.masks.width; first_texel += kThreads) {
    const int texel = first_texel + threadIdx.x;
    const Span own = mask.columns.pixels_reading(texel);
    W sum = 0;
    for (int left = box.begin; left < box.end; left += kThreads) {
      W column = 0;
      if (const int x = left + threadIdx.x; x < box.end) {
#pragma unroll 4
        for (int y = rows.begin; y < rows.end; ++y) {
          column += mask.rows.at(y).gradient(row, widen(*images.at<T>(index, 0, y, x)));
        }
      }
      __syncthreads();
      line[threadIdx.x] = column;
      __syncthreads();
      for (int x = max(own.begin, left); x < min(own.end, left + kThreads); ++x) {
        sum += mask.columns.at(x).gradient(texel, line[x - left]);
      }
    }
    if (texel < problem.masks.width) *problem.masks.at<T>(index, 0, row, texel) = narrow<T>(sum);
  }
}

}  // namespace

void solve(const PasteMasksBackward& problem, Context& context) {
  const View4d& masks = problem.masks;
  visit_floating(problem.dtype, [&](auto value) {
    launch(paste_backward_kernel<decltype(value)>, context,
           {int64_t{masks.count} * masks.height, 1, kThreads}, problem, FastDivmod(masks.height));
  });
}

}  // namespace detection_ops::cuda
