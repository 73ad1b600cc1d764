// The forward pass of both deformable ops: locate a tile's samples, then gather their corners.
#pragma once

#include "cpu/deform/pass.h"

namespace detection_ops::cpu {

template <typename Op>
void sample_forward(const Op& op, Slices slices, void* result) {
  using W = typename Op::W;
  const SamplingPass<Op> pass(op);
  pass.for_each_tile(slices, [&](const SampleTile& tile, TileWorker<W>& worker) {
    const Samples<W>& samples = pass.locate(tile, worker);
    const TileOutputs outputs = op.outputs(tile);
    const bool adds = pass.tiling.sums_points() && tile.points.begin > 0;
    if (outputs.holds<W>()) {
      return pass.kernels.gather(samples, adds, outputs.in(static_cast<W*>(result)));
    }
    W* dense = worker.outputs.reserve(int64_t{outputs.rows} * outputs.channels);
    pass.kernels.gather(samples, adds, {dense, outputs.channels});
    outputs.write(dense, result);
  });
}

}  // namespace detection_ops::cpu
