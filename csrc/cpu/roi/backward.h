// The backward pass of both ROI ops: a scatter-add with no atomics, as each task owns its output.
//
// A task owns a block of channels of one map. It adds the map's ROIs, in their given order, to an
// NHWC staging buffer that it then writes out once. A map that gets too little to be worth a buffer
// is zeroed and added to in place. So is an NHWC map, in one task, if there are maps enough for all
// the threads and most ROIs add densely. No two tasks share a sum, so the bits do not depend on the
// thread count.
//
// A `Scatterer` is the op's policy, with one instance per thread:
//   scatter(problem, k, roi, maps, channels, bins, sums)  adds one ROI's gradient to `sums`. The
//                                                         channels of `bins` are adjacent
//   static adds(grid, footprint)                          estimates the additions, per channel
//   static adds_densely(grid, footprint)                  whether they fill the footprint's lines
#pragma once

#include <algorithm>
#include <vector>

#include "cpu/common/zero_fill.h"
#include "cpu/roi/channel_block.h"
#include "cpu/roi/decoded_rois.h"
#include "cpu/roi/variants.h"

namespace detection_ops::cpu {

template <typename T, typename Scatterer, typename Problem>
class Backward {
 public:
  Backward(const Problem& problem, const Rois& rois) : problem_(problem), rois_(rois) {
    const Pyramid& gradients = problem.features;
    const int images = gradients.maps[0].count;
    const int depth =
        channels_per_copy(int64_t{gradients.levels} * images, problem.pooled.channels);
    for (int level = 0; level < gradients.levels; ++level) {
      const View4d& maps = gradients.maps[level];
      if (maps.elements() == 0) continue;
      prefer_huge_pages(maps.data, maps.elements() * int64_t{sizeof(T)});
      for (int image = 0; image < images; ++image) {
        plan(maps, image, rois_.on_plane(level, image), depth);
      }
    }
  }

  void run() const {
    zero_fill_.run();
    for_each_task<Worker>(static_cast<int64_t>(tasks_.size()), threads_for(work_),
                          [&](int64_t task, Worker& worker) { run(tasks_[task], worker); });
  }

 private:
  using W = Wide<T>;

  struct Task {
    ChannelBlock<T> gradient;
    Buckets::Items rois;
    bool staged;
  };

  struct Worker {
    Scatterer scatterer;
    Scratch<W> sums;
    Scratch<W> bins;
  };

  void plan(const View4d& maps, int image, Buckets::Items rois, int depth) {
    const auto area = static_cast<double>(maps.area());
    const double worth_staging = ChannelBlock<T>::kUsableInPlace ? tuning::kStagingCost * area : 0;
    double adds = 0;
    for (const int k : rois) {
      adds += 1 + Scatterer::adds(problem_.grid, footprint_of(problem_.grid, rois_[k], maps));
      if (adds > worth_staging + tuning::kParallelMinWork)
        break;  // neither decision can change now
    }
    const bool busy = adds > worth_staging;
    const bool whole = maps.channels > depth && has_vectors<T>(maps) && rois.count > 0 &&
                       variants::all_channels.choose(worth_all_channels(rois) &&
                                                     (!busy || mostly_dense(maps, rois)));
    const bool staged =
        rois.count > 0 && !whole &&
        (!ChannelBlock<T>::kUsableInPlace || variants::backward_staging.choose(busy));
    if (whole) depth = maps.channels;
    work_ += pixel_work(staged ? adds + area : adds, maps.channels);
    if (!staged)
      zero_fill_.add(maps.at<T>(image), maps.area() * maps.channels * int64_t{sizeof(T)});
    for (int c = 0; rois.count > 0 && c < maps.channels; c += depth) {
      tasks_.push_back({{maps, image, {c, min(c + depth, maps.channels)}}, rois, staged});
    }
  }

  // That spares a copy, and reads long runs of memory. It takes all the channels, as threads that
  // added to different channels of the same pixels would suffer false sharing.
  bool worth_all_channels(Buckets::Items rois) const {
    const double share =
        static_cast<double>(problem_.rois.count - rois_.rejected().count) / threads_;
    return rois.count <= tuning::kUnsplitMapMaxShare * share;
  }

  // Sparse additions are quicker in a cached copy.
  bool mostly_dense(const View4d& maps, Buckets::Items rois) const {
    const auto dense = std::count_if(rois.begin(), rois.end(), [&](int k) {
      return Scatterer::adds_densely(problem_.grid, footprint_of(problem_.grid, rois_[k], maps));
    });
    return 2 * dense >= rois.count;
  }

  void run(const Task& task, Worker& worker) const {
    const ChannelBlock<T>& gradient = task.gradient;
    if (!task.staged) return scatter(task, gradient.template in_place<W>(), worker);
    W* sums = worker.sums.reserve(gradient.size());
    std::fill_n(sums, gradient.size(), W{0});
    scatter(task, gradient.dense(sums), worker);
    gradient.unpack(sums);
  }

  void scatter(const Task& task, HwcView<W> sums, Worker& worker) const {
    const Span channels = task.gradient.channels;
    for (const int* k = task.rois.begin(); k != task.rois.end(); ++k) {
      if (k + 1 != task.rois.end()) ChannelBlock<T>{problem_.pooled, k[1], channels}.prefetch();
      worker.scatterer.scatter(problem_, *k, rois_[*k], task.gradient.maps, channels,
                               bins_of({problem_.pooled, *k, channels}, worker), sums);
    }
  }

  static HwcView<const W> bins_of(const ChannelBlock<T>& grad, Worker& worker) {
    if (has_vectors<T>(grad.maps)) return grad.template in_place<const W>();
    W* copy = worker.bins.reserve(grad.size());
    grad.pack(copy);
    return grad.template dense<const W>(copy);
  }

  const Problem& problem_;
  const Rois& rois_;
  ZeroFill zero_fill_;
  std::vector<Task> tasks_;
  int threads_ = thread_count();
  double work_ = 0;
};

}  // namespace detection_ops::cpu
