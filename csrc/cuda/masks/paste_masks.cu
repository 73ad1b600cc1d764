// Pasting masks. A block takes a band of rows of one image. It fills the band, which is contiguous,
// with background, and then overwrites the box's part while that is still in L2. Most of an image
// is background, so it is bound by store bandwidth.
#include "cuda/common/division.cuh"
#include "cuda/common/launch.cuh"
#include "cuda/common/vector.cuh"
#include "cuda/masks/solve.h"
#include "cuda/masks/tuning.h"

namespace detection_ops::cuda {
namespace {

constexpr int kThreads = 256;

struct Banding {
  int height;
  FastDivmod bands;  // in an image
};

// Block-collective: a scalar head, 16-byte stores, and a scalar tail.
template <typename Pixel>
__device__ __forceinline__ void fill(Pixel* to, int size, Pixel value) {
  constexpr int kWidth = 16 / sizeof(Pixel);
  const auto to_boundary = static_cast<int>(-reinterpret_cast<uintptr_t>(to) % 16 / sizeof(Pixel));
  const int head = min(to_boundary, size);
  const int in_vectors = (size - head) / kWidth * kWidth;
  const int thread = threadIdx.x;
  for (int at = head + thread * kWidth; at < head + in_vectors; at += kThreads * kWidth) {
    store(to + at, splat<kWidth>(value));
  }
  if (thread < size - in_vectors) to[thread < head ? thread : thread + in_vectors] = value;
}

// Goes down a column of pixels. Most read the same two rows of texels as the pixel above.
template <typename T, typename Store>
__device__ __forceinline__ void paste_column(const PlacedMask<T>& mask, Span rows, int x,
                                             typename Store::Pixel* to, int64_t stride,
                                             Store as_pixel) {
  const Lerp<Wide<T>> lerp_x = mask.columns.at(x);
  int texel_row = INT32_MIN;
  Wide<T> low = 0;
  Wide<T> high = 0;
  for (int y = rows.begin; y < rows.end; ++y, to += stride) {
    const Lerp<Wide<T>> lerp_y = mask.rows.at(y);
    if (lerp_y.first != texel_row) {
      texel_row = lerp_y.first;
      low = mask.sample_row(texel_row, lerp_x);
      high = mask.sample_row(texel_row + 1, lerp_x);
    }
    *to = as_pixel(lerp_y.of(low, high));
  }
}

template <typename T, typename Store>
__global__ void __launch_bounds__(kThreads)
    paste_kernel(const __grid_constant__ PasteMasks problem, Banding banding, Store as_pixel) {
  using Pixel = typename Store::Pixel;
  __shared__ ResizeAxis<Wide<T>> axes[2];
  const View4d& images = problem.images;
  const auto [index, band] = banding.bands.divmod(blockIdx.x);
  const int top = band * banding.height;
  const int bottom = top + min(banding.height, images.height - top);
  fill(images.at<Pixel>(index, 0, top), (bottom - top) * images.width, as_pixel(0));
  if (threadIdx.x == 0) {
    const PlacedMask<T> placed = problem.placed<T>(index);
    axes[0] = placed.rows;
    axes[1] = placed.columns;
  }
  __syncthreads();

  const PlacedMask<T> mask = {problem.masks, problem.masks.at<T>(index), axes[0], axes[1]};
  const Span rows = {max(top, mask.rows.pixels.begin), min(bottom, mask.rows.pixels.end)};
  if (rows.empty()) return;
  for (int x = mask.columns.pixels.begin + threadIdx.x; x < mask.columns.pixels.end;
       x += kThreads) {
    paste_column(mask, rows, x, images.at<Pixel>(index, 0, rows.begin, x), images.stride_y,
                 as_pixel);
  }
}

}  // namespace

void solve(const PasteMasks& problem, Context& context) {
  const View4d& images = problem.images;
  problem.visit_types([&](auto texel, auto as_pixel) {
    constexpr int kPixels = tuning::kPasteBytesPerBlock / sizeof(as_pixel(0));
    const int height = clamp(kPixels / images.width, 1, images.height);
    const int bands = ceil_div(images.height, height);
    launch(paste_kernel<decltype(texel), decltype(as_pixel)>, context,
           {int64_t{images.count} * bands, 1, kThreads}, problem,
           Banding{height, FastDivmod(bands)}, as_pixel);
  });
}

}  // namespace detection_ops::cuda
