// The gradient of the maps, with no atomics. See map_gradient.cu.
#pragma once

#include "core/math.h"
#include "cuda/deform/cell_sort.cuh"
#include "cuda/deform/sample_grid.cuh"

namespace detection_ops::cuda {

// The weight of a corner outside the map, to which not even 0 * inf may be added.
template <typename W>
__device__ __forceinline__ W no_weight() {
  return -W{0};
}

template <typename W>
__device__ __forceinline__ bool is_weight(W weight) {
  return bit_cast<BitsOf<W>>(weight) != bit_cast<BitsOf<W>>(no_weight<W>());
}

// The samples of a run of images. A map is one head of an image. They are numbered by map, run of
// points, query and point, which puts the samples of neighbouring queries on a level side by side.
struct SampleList {
  KeyedItems<uint32_t> cells;  // null if the gradient is not wanted
  FastDivmod by_run;           // the points in a run
  void* weights;               // a Vec<W, 4> for each

  // A cell is the 2 x 2 pixels round a sample, and is named by its first. It is moved into the map
  // if it starts before. Each map has one more, for the samples outside it.
  static OPS_INLINE uint32_t cells_per_map(const Sampling& sampling) {
    return static_cast<uint32_t>(sampling.pixels) + 1;
  }

  template <typename W>
  __device__ __forceinline__ void write(const Sampling& sampling, int map, int query,
                                        const Round<W>& round) const {
    const Sample<W>& sample = round.sample;
    const Vec<int, 4>& corners = round.corners;
    Vec<W, 4> own;
    int pixel = sampling.pixels;
#pragma unroll
    for (int i = 3; i >= 0; --i) {
      // Adding zero clears the sign of a zero.
      own.at[i] = corners.at[i] != kNoPixel ? sample.weight_of(i) + 0 : no_weight<W>();
      if (corners.at[i] != kNoPixel) pixel = corners.at[i];
    }
    if (sample.x.low < 0) own = {own.at[1], no_weight<W>(), own.at[3], no_weight<W>()};
    if (sample.y.low < 0) own = {own.at[2], own.at[3], no_weight<W>(), no_weight<W>()};
    const int within = by_run.divmod(round.point).remainder;
    const int number = (map * sampling.points + round.point - within) * sampling.queries +
                       query * by_run.value() + within;
    cells.keys[number] = map * cells_per_map(sampling) + pixel;
    cells.items[number] = number;
    store_words(static_cast<W*>(weights) + int64_t{4} * number, own);
  }
};

// Dense: [images, pixels, heads, channels].
struct MapGradient {
  void* data;  // null if it is not wanted
  bool wide;   // whether it is of Wide<T>, instead of T
  bool adds;   // to what it holds. Only if wide
};

// Holds the scratch memory for one run of images at a time.
class MapGradientSolver {
 public:
  MapGradientSolver(const Sampling& sampling, const void* grad_rows, const MapGradient& gradient,
                    Context& context);

  int most_images() const { return most_images_; }

  // To be filled before each call of `solve`.
  const SampleList& samples() const { return samples_; }
  void solve(Span images) const;

 private:
  // What a run must be able to count, for each of its images.
  int64_t count_per_image() const;

  const Sampling& sampling_;
  const void* grad_rows_;
  MapGradient gradient_;
  Context& context_;
  int most_images_;
  SampleList samples_ = {};
  CellSort sort_;
  char* partials_ = nullptr;
};

}  // namespace detection_ops::cuda
