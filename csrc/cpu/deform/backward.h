// The backward pass of both deformable ops.
//
// A sample's own gradients gather, like the forward pass. The map's gradient scatters: each pixel
// belongs to one task, which adds its taps in the order of the samples. So there are no atomics,
// and the bits do not depend on the threads. A task owns a slice or, if those are few, a bin:
//
//   tiles, in parallel: locate, differentiate, sort the taps by bin
//   ---- barrier ----
//   bins, in parallel:  add that bin's taps, tile by tile
#pragma once

#include <memory>

#include "cpu/deform/binned_taps.h"
#include "cpu/deform/pass.h"
#include "cpu/deform/variants.h"

namespace detection_ops::cpu {

// `Gradients` says where the results go, with:
//
//   bool of_samples() const, of_map() const;                   which are wanted
//   void write(const SampleTile&, const Samples<W>&) const;
//   Rows<W> map(int64_t slice) const;                          which is added to
template <typename Op, typename Gradients>
class SamplingBackward {
 public:
  SamplingBackward(const Op& op, const void* grad_outputs, const Gradients& gradients)
      : pass_(op), grad_outputs_(grad_outputs), gradients_(gradients) {}

  void run(Slices slices) {
    if (!gradients_.of_map()) {
      pass_.for_each_tile(slices, [&](const SampleTile& tile, TileWorker<W>& worker) {
        differentiate(tile, worker, worker.outputs);
      });
    } else if (variants::binned_scatter.choose(binning_pays(slices.count))) {
      for (int64_t s = 0; s < slices.count; ++s) scatter_by_bin(slices.first + s);
    } else {
      scatter_by_slice(slices);
    }
  }

 private:
  using W = typename Op::W;

  struct BinnedTile {
    BinnedTaps<W> bins;
    Rows<const W> grad_outputs;
    Scratch<W> buffer;
  };

  // The threads that one slice can keep busy.
  int threads_for_slice() const {
    const int64_t tasks = pass_.tiling.tiles() / pass_.tiling.tiles_per_task();
    return static_cast<int>(clamp(tasks, 1, min(thread_count(), tuning::kMaxBins)));
  }

  bool binning_pays(int64_t slices) const {
    return tuning::kBinningCost * static_cast<double>(slices) / threads_for_slice() <
           static_cast<double>(ceil_div(slices, thread_count()));
  }

  // Locates the tile's samples, writes their gradients, and returns those of its outputs.
  Rows<const W> differentiate(const SampleTile& tile, TileWorker<W>& worker,
                              Scratch<W>& buffer) const {
    Samples<W>& samples = pass_.locate(tile, worker);
    const Rows<const W> grad_outputs = pass_.op.outputs(tile).read(grad_outputs_, buffer);
    if (gradients_.of_samples()) {
      pass_.kernels.differentiate(samples, grad_outputs);
      gradients_.write(tile, samples);
    }
    return grad_outputs;
  }

  void scatter_by_slice(Slices slices) const {
    const Tiling& tiling = pass_.tiling;
    const bool serial = slices.count * tiling.tiles() <= tiling.tiles_per_task();
    for_each_task<TileWorker<W>>(
        slices.count, serial ? 1 : thread_count(), [&](int64_t task, TileWorker<W>& worker) {
          const int64_t slice = slices.first + task;
          Tap<W> taps[Samples<W>::kMaxTaps];
          for (int64_t i = 0; i < tiling.tiles(); ++i) {
            const Rows<const W> grad = differentiate(tiling.tile(slice, i), worker, worker.outputs);
            const int count = pass_.kernels.list_taps(worker.samples, taps);
            pass_.kernels.scatter(taps, count, tiling.channels(), grad, gradients_.map(slice));
          }
        });
  }

  void scatter_by_bin(int64_t slice) {
    const Tiling& tiling = pass_.tiling;
    const int threads = threads_for_slice();
    int bins = 2;
    while (bins < min(tuning::kBinsPerThread * threads, tuning::kMaxBins)) bins *= 2;
    const int64_t most = min(tiling.tiles(), int64_t{threads} * tuning::kBinnedTilesPerThread);
    BinnedTile* binned = reserve(most);
    for (int64_t first = 0; first < tiling.tiles(); first += most) {
      const int64_t tiles = min(most, tiling.tiles() - first);
      for_each_task<TileWorker<W>>(tiles, [&](int64_t i, TileWorker<W>& worker) {
        BinnedTile& tile = binned[i];
        tile.grad_outputs = differentiate(tiling.tile(slice, first + i), worker, tile.buffer);
        Tap<W> taps[Samples<W>::kMaxTaps];
        tile.bins.assign(taps, pass_.kernels.list_taps(worker.samples, taps), bins);
      });
      for_each_task(bins, [&](int64_t task) {
        const auto bin = static_cast<int>(task);
        const Rows<W> map = gradients_.map(slice);
        for (const BinnedTile* tile = binned; tile < binned + tiles; ++tile) {
          pass_.kernels.scatter(tile->bins.taps(bin), tile->bins.count(bin), tiling.channels(),
                                tile->grad_outputs, map);
        }
      });
    }
  }

  BinnedTile* reserve(int64_t tiles) {
    if (tiles > capacity_) binned_.reset(new BinnedTile[capacity_ = tiles]);
    return binned_.get();
  }

  const SamplingPass<Op> pass_;
  const void* grad_outputs_;
  const Gradients& gradients_;
  std::unique_ptr<BinnedTile[]> binned_;
  int64_t capacity_ = 0;
};

}  // namespace detection_ops::cpu
