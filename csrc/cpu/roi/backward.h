// The backward pass of the ROI ops: a scatter-add with no atomics.
//
// A task owns a tile of the gradient (backward_plan.h), and adds the ROIs that reach it in their
// given order. No two tasks share a sum, so neither the tiles nor the threads change the bits.
//
// A `Scatterer` is the op's policy, with one instance per thread:
//   with_adder(problem, tile, sums, use)  calls `use(add)`, where `add(k, roi, bins)` adds the
//                                         tile's part of one ROI's gradient to `sums`
// These are static:
//   prefetch(problem, k, roi, tile, lookahead)  starts on those sums, if they are few
//   rows_reached(problem, k, roi, maps)         holds every row that the ROI adds to
//   adds(grid, footprint)                       estimates the additions, per channel
//   adds_densely(grid, footprint)               whether they fill the footprint's lines
//   adds_per_revisit(grid)                      what an ROI costs again for each further band
//   kNchwAddCost                                the relative cost of adding to NCHW in place
#pragma once

#include <algorithm>

#include "cpu/roi/backward_plan.h"
#include "cpu/roi/lookahead.h"

namespace detection_ops::cpu {

template <typename T, typename Scatterer, typename Problem>
class Backward {
 public:
  using Rois = DecodedRois<RoiTypeOf<Problem>>;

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
    if (!tile.staged) {
      if (!tile.prefilled) gradient.clear(tile.rows);
      return scatter(tile, gradient.template in_place<W>(), worker);
    }
    const int64_t size = gradient.size(tile.row_mask);
    const HwcView<W> sums = gradient.dense(worker.sums.reserve(size), tile.row_mask);
    std::fill_n(sums.data, size, W{0});
    scatter(tile, sums, worker);
    tile.prefilled ? gradient.unpack_sparse_rows(tile.rows, sums)
                   : gradient.unpack_rows(tile.rows, sums);
  }

  // What is the same for all of a tile's ROIs is decided outside the loop over them, where it would
  // cost a small ROI more than its additions.
  void scatter(const Tile& tile, const HwcView<W>& sums, Worker& worker) const {
    const ChannelBlock<T> first = {problem_.pooled, 0, tile.channels};
    const int64_t stride = first.maps.stride_n;
    const int64_t size = first.size();
    if constexpr (ChannelBlock<T>::kUsableInPlace) {
      // A few channels are read where they lie.
      if (first.maps.stride_c == 1 || tile.channels.size() < tuning::kNarrowChannels) {
        const HwcView<const W> bins = first.template in_place<const W>();
        return scatter(tile, sums, bins, worker, [=](int k) { return bins.data + k * stride; });
      }
    }
    W* copy = worker.bins.reserve(size);
    const HwcView<const W> bins = first.template dense<const W>(copy);
    if (first.copies_inline()) {
      const T* values = first.template in_place<const T>().data;
      return scatter(tile, sums, bins, worker, [=](int k) {
        for (int64_t i = 0; i < size; ++i) copy[i] = widen(values[k * stride + i]);
        return copy;
      });
    }
    scatter(tile, sums, bins, worker, [&](int k) {
      ChannelBlock<T>{first.maps, k, tile.channels}.pack(copy);
      return copy;
    });
  }

  // `load(k)` returns the data for `bins`.
  template <typename Load>
  void scatter(const Tile& tile, const HwcView<W>& sums, HwcView<const W> bins, Worker& worker,
               const Load& load) const {
    const Lookahead<W> ahead(sums, tile.rows, tile.maps.width, tile.channels.size());
    const bool fetches_bins =
        ChannelBlock<T>{problem_.pooled, 0, tile.channels}.worth_prefetching();
    worker.scatterer.with_adder(problem_, tile, sums, [&](const auto& add) {
      const int* const end = tile.rois.end();
      for (const int* k = tile.rois.begin(); k != end; ++k) {
        if (ahead.max_rows() > 0 && end - k > tuning::kLookaheadRois) {
          const int later = k[tuning::kLookaheadRois];
          Scatterer::prefetch(problem_, later, rois_[later], tile, ahead);
        }
        if (fetches_bins && k + 1 != end) {
          ChannelBlock<T>{problem_.pooled, k[1], tile.channels}.prefetch();
        }
        bins.data = load(*k);
        add(*k, rois_[*k], bins);
      }
    });
  }

  const Problem& problem_;
  const Rois& rois_;
};

}  // namespace detection_ops::cpu
