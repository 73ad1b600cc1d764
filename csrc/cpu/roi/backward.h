// The backward pass of both ROI ops: a scatter-add with no atomics.
//
// A task owns a tile of the gradient (backward_plan.h), and adds the ROIs that reach it in their
// given order. No two tasks share a sum, so neither the tiles nor the threads change the bits.
//
// A `Scatterer` is the op's policy, with one instance per thread:
//   scatter(problem, k, roi, tile, bins, sums)  adds the tile's part of one ROI's gradient to
//   `sums` static prefetch(problem, k, roi, tile, lookahead)  starts on those sums, if they are few
//   static rows_reached(problem, k, roi, maps)  holds every row that this adds to
//   static adds(grid, footprint)                estimates the additions, per channel
//   static adds_densely(grid, footprint)        whether they fill the footprint's lines
//   static adds_per_revisit(grid)               what an ROI costs again for each further band
//   static kNchwAddCost  the relative cost of an addition to NCHW in place
#pragma once

#include <algorithm>

#include "cpu/roi/backward_plan.h"
#include "cpu/roi/lookahead.h"

namespace detection_ops::cpu {

template <typename T, typename Scatterer, typename Problem>
class Backward {
 public:
  Backward(const Problem& problem, const Rois& rois) : problem_(problem), rois_(rois) {}

  void run() const {
    const BackwardPlan<T, Scatterer, Problem> plan(problem_, rois_);
    plan.zero_fill().run();
    for_each_task<Worker>(static_cast<int64_t>(plan.tiles().size()), plan.threads(),
                          [&](int64_t task, Worker& worker) { run(plan.tiles()[task], worker); });
  }

 private:
  using W = Wide<T>;

  struct Worker {
    Scatterer scatterer;
    Scratch<W> sums;
    Scratch<W> bins;
  };

  void run(const Tile& tile, Worker& worker) const {
    const ChannelBlock<T> gradient = {tile.maps, tile.image, tile.channels};
    if (tile.target == Target::kInPlace) gradient.clear(tile.rows);
    if (tile.target != Target::kStaged)
      return scatter(tile, gradient.template in_place<W>(), worker);
    const int64_t size = gradient.size(tile.row_mask);
    W* sums = worker.sums.reserve(size);
    std::fill_n(sums, size, W{0});
    scatter(tile, gradient.dense(sums, tile.row_mask), worker);
    gradient.unpack_rows(tile.rows, gradient.dense(sums, tile.row_mask));
  }

  // The views are copies, which no store can alias, so the loop over ROIs keeps them in registers.
  void scatter(const Tile tile, const HwcView<W> sums, Worker& worker) const {
    const View4d pooled = problem_.pooled;
    // A few channels are read where they lie.
    const bool deep = tile.channels.size() >= tuning::kNarrowChannels;
    const bool packs = !ChannelBlock<T>::kUsableInPlace || (deep && pooled.stride_c != 1);
    W* copy = packs ? worker.bins.reserve(pooled.area() * tile.channels.size()) : nullptr;
    const Lookahead<W> ahead(sums, tile.rows, tile.maps.width, tile.channels.size());
    const bool fetches_bins = ChannelBlock<T>{pooled, 0, tile.channels}.worth_prefetching();
    for (const int* k = tile.rois.begin(); k != tile.rois.end(); ++k) {
      if (ahead.max_rows() > 0 && tile.rois.end() - k > tuning::kLookaheadRois) {
        const int later = k[tuning::kLookaheadRois];
        Scatterer::prefetch(problem_, later, rois_[later], tile, ahead);
      }
      if (fetches_bins && k + 1 != tile.rois.end()) {
        ChannelBlock<T>{pooled, k[1], tile.channels}.prefetch();
      }
      const ChannelBlock<T> grad = {pooled, *k, tile.channels};
      if (packs) grad.pack(copy);
      const HwcView<const W> bins =
          packs ? grad.template dense<const W>(copy) : grad.template in_place<const W>();
      worker.scatterer.scatter(problem_, *k, rois_[*k], tile, bins, sums);
    }
  }

  const Problem& problem_;
  const Rois& rois_;
};

}  // namespace detection_ops::cpu
