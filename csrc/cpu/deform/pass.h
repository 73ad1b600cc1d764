// What the forward and the backward pass share. Their `Op` gives the samples, with:
//
//   using W = ...;                                      the type to compute in
//   Tiling tiling() const;
//   void lay_out(Span points, Samples<W>&) const;       what all tiles of those points share
//   void read(const SampleTile&, Samples<W>&) const;    the rest
//   SampledMap map(int64_t slice) const;
//   TileOutputs outputs(const SampleTile&) const;
#pragma once

#include <vector>

#include "cpu/common/threads.h"
#include "cpu/deform/outputs.h"
#include "cpu/deform/simd/kernels.h"
#include "cpu/deform/tiling.h"

namespace detection_ops::cpu {

// One thread's state.
template <typename W>
struct TileWorker {
  Samples<W> samples;
  int laid_out = -1;  // the first of the points that `samples` is laid out for
  Scratch<W> outputs;
};

template <typename Op>
struct SamplingPass {
  using W = typename Op::W;

  explicit SamplingPass(const Op& op) : op(op), tiling(op.tiling()), zeros(tiling.channels()) {}

  Samples<W>& locate(const SampleTile& tile, TileWorker<W>& worker) const {
    Samples<W>& samples = worker.samples;
    if (worker.laid_out != tile.points.begin) op.lay_out(tile.points, samples);
    worker.laid_out = tile.points.begin;
    samples.count = tile.size();
    samples.per_output = tiling.sums_points() ? tile.points.size() : 1;
    samples.channels = tiling.channels();
    samples.zeros = reinterpret_cast<const char*>(zeros.data());
    op.read(tile, samples);
    kernels.locate(samples, op.map(tile.slice));
    return samples;
  }

  // Calls `run(tile, worker)` in parallel. The tiles of a row go in order, to one worker.
  template <typename Run>
  void for_each_tile(Slices slices, const Run& run) const {
    const int64_t tiles = tiling.tiles(), grain = tiling.tiles_per_task();
    const int64_t parts = ceil_div(tiles, grain);
    // Small slices go several to a task.
    const int64_t merged = max(grain / tiles, 1);
    for_each_task<TileWorker<W>>(
        ceil_div(slices.count, merged) * parts, [&](int64_t task, TileWorker<W>& worker) {
          const int64_t first = task / parts * merged, begin = task % parts * grain;
          for (int64_t s = first; s < min(first + merged, slices.count); ++s) {
            for (int64_t i = begin; i < min(begin + grain, tiles); ++i) {
              run(tiling.tile(slices.first + s, i), worker);
            }
          }
        });
  }

  const Op& op;
  const Tiling tiling;
  const std::vector<W> zeros;
  const DeformKernels<W>& kernels = simd_table<DeformSimd>();
};

}  // namespace detection_ops::cpu
