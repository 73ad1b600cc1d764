// What the forward kernels of rotated ROIAlign share.
//
// All add a bin's samples in the same order, and so give the same bits. Each row of the lattice is
// summed by itself and then added to the bin, which keeps large bins precise.
#pragma once

#include "cuda/common/vector.cuh"
#include "cuda/roi/solve.h"

namespace detection_ops::cuda {

// An earlier launch fills these in, so the trigonometry is done once for each ROI.
struct PlacedLattice {
  SampleLattice lattice;
  int image;
  uint8_t level;
  RoiStatus status;

  // What each bin's sum starts from.
  template <typename W>
  __device__ __forceinline__ W fill() const {
    return status == RoiStatus::kValid ? 0 : fill_value_for<W>(status);
  }
};

// A sample as the 2 x 2 pixels from (y, x), and their weights.
template <typename W>
struct Stencil {
  Vec<W, 4> weights;
  int y;
  int x;

  __device__ __forceinline__ static Stencil at(const SampleLattice& lattice, Position position) {
    const auto [down, across] = lattice.taps<W>(lattice.clamped(position));
    return {{down.weights[0] * across.weights[0], down.weights[0] * across.weights[1],
             down.weights[1] * across.weights[0], down.weights[1] * across.weights[1]},
            down.low,
            across.low};
  }

  // `read(wanted, y, x)` gives a pixel's channels. One with no weight is never wanted.
  template <int kWidth, typename Read>
  __device__ __forceinline__ void add_to(Vec<W, kWidth>& sum, const Read& read) const {
    decltype(read(true, 0, 0)) pixels[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) pixels[i] = read(weights.at[i] != 0, y + i / 2, x + i % 2);
#pragma unroll
    for (int i = 0; i < 4; ++i) axpy(sum, weights.at[i], pixels[i]);
  }
};

// One thread's walk over those of a bin's samples that are on the map. `read` is as for add_to.
template <typename W, int kWidth, typename Read>
__device__ __forceinline__ Vec<W, kWidth> pool_clipped(const PlacedLattice& roi, int bin_row,
                                                       int bin_column, const Read& read) {
  const SampleLattice& lattice = roi.lattice;
  const Span rows = lattice.rows().in_bin(bin_row, lattice.rows_near(lattice.map_window()));
  const Span columns = lattice.columns().in_bin(bin_column, lattice.columns().all());
  Vec<W, kWidth> bin = splat<kWidth>(roi.fill<W>());
#pragma unroll 1
  for (int row = rows.begin; row < rows.end; ++row) {
    const Position origin = lattice.origin_of(row);
    const Span line = lattice.clip(origin, columns, lattice.map_window());
    Vec<W, kWidth> sum = {};
#pragma unroll 1
    for (int column = line.begin; column < line.end; ++column) {
      Stencil<W>::at(lattice, lattice.position(origin, column)).add_to(sum, read);
    }
    add(bin, sum);
  }
  return bin;
}

// For any strides. A thread takes a bin.
void pool_rotated_directly(const RoiProblem& problem, const PlacedLattice* rois, Context& context);

// `features` are the problem's, or a copy, and are NHWC. A warp's lanes take the channels.
void pool_rotated_nhwc(const RoiProblem& problem, const Pyramid& features,
                       const PlacedLattice* rois, Context& context);

}  // namespace detection_ops::cuda
