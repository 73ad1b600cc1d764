// Pasting masks. A block writes a band of rows of one image, which is one run of memory, 16 bytes
// at a time whatever the image's width. Most of that is background, so the writes bound it.
#include "cuda/device.cuh"
#include "cuda/launch.cuh"
#include "cuda/tuning.h"

namespace detection_ops::cuda {
namespace {

constexpr int kThreads = 256;

struct Banding {
  int height;
  Divisor bands;  // in an image
  Divisor width;
};

template <typename T>
__device__ __forceinline__ Wide<T> value_at(const PlacedMask<T>& mask, int y, int x) {
  if (!mask.covers({y, y + 1}, {x, x + 1})) return 0;
  const Blend<Wide<T>> down = mask.rows.at(y);
  const Blend<Wide<T>> across = mask.columns.at(x);
  return down.of(mask.along(down.first, across), mask.along(down.first + 1, across));
}

// The pixels from (y, x) on, which may run into the rows below.
template <int kWidth, typename T, typename Store>
__device__ __forceinline__ auto pixels_from(const PlacedMask<T>& mask, int y, int x, int width,
                                            Store as_pixel) {
  auto pixels = filled<kWidth>(as_pixel(0));
  const bool wraps = x + kWidth > width;
  if (wraps ? !mask.covers({y, y + kWidth}, {0, width})
            : !mask.covers({y, y + 1}, {x, x + kWidth})) {
    return pixels;
  }
#pragma unroll
  for (auto& pixel : pixels.at) {
    pixel = as_pixel(value_at(mask, y, x));
    if (++x == width) {
      x = 0;
      ++y;
    }
  }
  return pixels;
}

template <typename T, typename Store>
__global__ void __launch_bounds__(kThreads)
    paste_kernel(const __grid_constant__ PasteMasks problem, Banding banding, Store as_pixel) {
  using Pixel = typename Store::Pixel;
  constexpr int kWidth = 16 / sizeof(Pixel);
  const auto [index, band] = banding.bands.divide(blockIdx.x);
  const PlacedMask<T> mask = problem.placed<T>(index);
  const int width = problem.images.width;
  const int top = band * banding.height;
  const int size = lesser(banding.height, problem.images.height - top) * width;
  Pixel* to = problem.images.at<Pixel>(index, 0, top);

  // The band is a head of single pixels, whole vectors, and a tail of single pixels.
  const auto to_boundary = static_cast<int>(-reinterpret_cast<uintptr_t>(to) % 16 / sizeof(Pixel));
  const int head = lesser(to_boundary, size);
  const int in_vectors = (size - head) / kWidth * kWidth;
  const int thread = threadIdx.x;
  for (int at = head + thread * kWidth; at < head + in_vectors; at += kThreads * kWidth) {
    const auto [row, x] = banding.width.divide(at);
    store(to + at, pixels_from<kWidth>(mask, top + row, x, width, as_pixel));
  }
  if (thread < size - in_vectors) {
    const int at = thread < head ? thread : thread + in_vectors;
    const auto [row, x] = banding.width.divide(at);
    to[at] = as_pixel(value_at(mask, top + row, x));
  }
}

}  // namespace

void solve(const PasteMasks& problem, Context& context) {
  const Maps& images = problem.images;
  problem.visit_types([&](auto cell, auto as_pixel) {
    constexpr int kPixels = tuning::kPasteBytesPerBlock / sizeof(as_pixel(0));
    const int height = clamped(kPixels / images.width, 1, images.height);
    const int bands = ceil_div(images.height, height);
    launch(paste_kernel<decltype(cell), decltype(as_pixel)>, context,
           {int64_t{images.count} * bands, 1, kThreads}, problem,
           Banding{height, Divisor(bands), Divisor(images.width)}, as_pixel);
  });
}

}  // namespace detection_ops::cuda
