// The forward pass of the ROI ops.
//
// The inner loops vectorize across channels, so they want NHWC in float32 or float64. Each map
// takes one of three strategies:
//   in place       It is like that, or has too few channels or ROIs to be worth a copy. Tasks are
//                  runs of ROIs.
//   staged blocks  Cache blocking. A task stages a block of channels as NHWC, only under the ROIs,
//                  and pools all the map's ROIs while that copy is in cache.
//   staged map     All blocks are staged first, and tasks are runs of ROIs. That is for a map with
//                  one block and several threads, and for an output-bound call, where each fresh
//                  page of output is then filled while it is still in cache.
//
// Unless it is output-bound, a large map's ROIs are sorted by row. Neighbours then find their
// pixels in cache, and a block's copy shrinks to a ring buffer of rows.
//
// A `Pooler` is the op's policy, with one instance per thread:
//   prepare(problem, k, roi, maps)         works out the ROI's bins
//   pool(problem, k, channels, map, bins)  fills them for some channels
//   static reads(grid, footprint)          estimates the pixels that this takes, per channel
//   static prefetch(grid, roi, lookahead)  starts on those pixels, if they are few
//   static kStreams                        whether it goes along whole rows of the ROI
#pragma once

#include <algorithm>
#include <vector>

#include "cpu/roi/channel_block.h"
#include "cpu/roi/coverage.h"
#include "cpu/roi/decoded_rois.h"
#include "cpu/roi/lookahead.h"
#include "cpu/roi/variants.h"

namespace detection_ops::cpu {

template <typename T, typename Pooler, typename Problem>
class Forward {
 public:
  using Rois = DecodedRois<RoiTypeOf<Problem>>;

  Forward(const Problem& problem, const Rois& rois)
      : problem_(problem), rois_(rois), threads_(choose_threads()) {
    const Pyramid& features = problem.features;
    const int images = features.maps[0].count;
    const int channels = problem.pooled.channels;
    const int depth = channels_per_copy(int64_t{features.levels} * images, channels);
    for (int level = 0; level < features.levels; ++level) {
      for (int image = 0; image < images; ++image) {
        const Buckets::Items on_plane = rois.on_plane(level, image);
        if (on_plane.count > 0) plan({features.maps[level], image, {0, channels}}, on_plane, depth);
      }
    }
  }

  void run() const {
    const View4d& pooled = problem_.pooled;
    const int64_t bytes = pooled.elements() * int64_t{sizeof(T)};
    prefer_huge_pages(pooled.data, bytes);
    // The blocks of a map visit its ROIs in step, and so would contend on each page fault.
    const auto by_blocks = [](const Task& task) {
      return task.strategy == Strategy::kStagedBlocks;
    };
    if (std::any_of(tasks_.begin(), tasks_.end(), by_blocks)) touch_huge_pages(pooled.data, bytes);
    for (const int k : rois_.rejected()) {
      std::fill_n(pooled.at<T>(k), pooled.stride_n, fill_value_for<T>(rois_[k].status));
    }
    Scratch<W> copy;
    for (const Task& whole : staged_maps_)
      run_staged_map(whole, copy.reserve(whole.features.size()));
    run(tasks_);
  }

 private:
  using W = Wide<T>;

  enum class Strategy : uint8_t { kInPlace, kStagedBlocks, kStagedMap };

  struct Task {
    ChannelBlock<T> features;
    Buckets::Items rois;
    Strategy strategy;
    bool top_down = false;     // whether the ROIs are in that order
    const W* whole = nullptr;  // dense copies of its blocks, one after another
  };

  struct Worker {
    Pooler pooler;
    Coverage coverage;
    Scratch<W> staged;
    Scratch<W> bins;
  };

  void plan(const ChannelBlock<T>& map, Buckets::Items rois, int depth) {
    const bool output_bound = is_output_bound(map, rois);
    if (!stages(map.maps, rois)) {
      const bool sorts = has_vectors<T>(map.maps) &&
                         variants::row_sort.choose(!output_bound && worth_row_sorting(map));
      if (sorts) rois = sorted_top_down(map.maps, rois);
      return add_runs({map, rois, Strategy::kInPlace, sorts}, tasks_);
    }
    if (map.size() > 0 &&
        variants::staged_map.choose(output_bound || would_idle(map, rois, depth))) {
      return staged_maps_.push_back({map, rois, Strategy::kStagedMap});
    }
    const bool sorts = variants::row_sort.choose(worth_row_sorting(map.part(0, depth)));
    if (sorts) rois = sorted_top_down(map.maps, rois);
    for (int c = 0; c < map.channels.end; c += depth) {
      tasks_.push_back({map.part(c, depth), rois, Strategy::kStagedBlocks, sorts});
    }
  }

  auto footprint(int k, const View4d& maps) const {
    return footprint_of(problem_.grid, rois_[k], maps);
  }

  Buckets::Items sorted_top_down(const View4d& maps, Buckets::Items rois) {
    orders_.push_back(Bands(maps).top_down(rois, [&](int k) { return footprint(k, maps); }));
    return {orders_.back().data(), rois.count};
  }

  // Guided scheduling. Long runs come first, which keeps threads off each other's fresh pages.
  // Short ones balance the tail.
  void add_runs(Task all, std::vector<Task>& tasks) const {
    const Buckets::Items rois = all.rois;
    const auto least =
        static_cast<int>(ceil_div(tuning::kMinOutputsPerTask, problem_.pooled.stride_n));
    for (int first = 0; first < rois.count; first += all.rois.count) {
      const int part = (rois.count - first) / (threads_ * tuning::kGuidedChunkDivisor);
      all.rois = rois.slice(first, max(part, least));
      tasks.push_back(all);
    }
  }

  int choose_threads() const {
    double work = 0;
    for (int k = 0; k < problem_.rois.count && work < tuning::kParallelMinWork; ++k) {
      double pixels = static_cast<double>(problem_.pooled.area());
      if (const auto& roi = rois_[k]; roi.status == RoiStatus::kValid) {
        const View4d& maps = problem_.features.maps[roi.level];
        pixels += Pooler::reads(problem_.grid, footprint(k, maps));
      }
      work += pixel_work(pixels, problem_.pooled.channels);
    }
    return threads_for(work);
  }

  // Whether the output is so large that writing it in order matters more than reading in order.
  bool is_output_bound(const ChannelBlock<T>& map, Buckets::Items rois) const {
    const int64_t outputs = rois.count * problem_.pooled.stride_n;
    return map.size() > 0 && outputs / tuning::kOutputBoundMinRatio >= map.size() &&
           outputs * int64_t{sizeof(T)} >= tuning::kOutputBoundMinBytes;
  }

  // Whether threads would wait for the one task of a map that has a single block. A large map that
  // its ROIs leave mostly bare gains more from that task's ring buffer.
  bool would_idle(const ChannelBlock<T>& map, Buckets::Items rois, int depth) const {
    return map.channels.size() <= depth &&
           rois_.share_of(rois) * threads_ > tuning::kUnsplitMapMaxShare &&
           (!worth_row_sorting(map) ||
            pixels_reached(map.maps, rois) >= static_cast<double>(map.maps.area()));
  }

  static bool worth_row_sorting(const ChannelBlock<T>& features) {
    return features.channels.size() >= tuning::kNarrowChannels &&
           features.size() * int64_t{sizeof(W)} >= tuning::kRowSortMinBytes;
  }

  bool stages(const View4d& maps, Buckets::Items rois) const {
    // An empty map has a null address, which cannot be offset to a channel.
    if (!ChannelBlock<T>::kUsableInPlace || maps.area() == 0) return true;
    return maps.stride_c != 1 && variants::forward_staging.choose(worth_staging(maps, rois));
  }

  bool worth_staging(const View4d& maps, Buckets::Items rois) const {
    if (maps.channels < tuning::kNarrowChannels) return false;
    double reads = 0;
    for_each_sample(rois, [&](int k, double weight) {
      reads += weight * Pooler::reads(problem_.grid, footprint(k, maps));
    });
    return reads >
           tuning::kStagingCost * min(pixels_reached(maps, rois), static_cast<double>(maps.area()));
  }

  // Estimates their sum over the ROIs, in whole cells.
  double pixels_reached(const View4d& maps, Buckets::Items rois) const {
    double reached = 0;
    for_each_sample(rois, [&](int k, double weight) {
      const Footprint pixels = footprint(k, maps);
      reached += weight * pixels.rows.size() * (pixels.columns.size() + tuning::kCoverageCell);
    });
    return reached;
  }

  // Marking a crowd's footprints may cost more than staging the whole map. A ring buffer needs them
  // for its height.
  void cover(const Task& task, Coverage& coverage) const {
    const View4d& maps = task.features.maps;
    const double crowd = tuning::kFullCoverageDepth * static_cast<double>(maps.area()) *
                         task.features.channels.size();
    const bool all = !task.top_down && task.rois.count > tuning::kPlanSamples &&
                     pixels_reached(maps, task.rois) >= crowd;
    coverage.reset(maps, all);
    if (all) return;
    for (const int k : task.rois) coverage.add(footprint(k, maps));
  }

  // Deep blocks have long rows to stream. An odd number of packs avoids cache-set conflicts.
  int staged_map_depth() const {
    if (!Pooler::kStreams) return tuning::kWideChannels;
    const int64_t pack_bytes = problem_.pooled.area() * tuning::kWideChannels * int64_t{sizeof(W)};
    const auto packs = static_cast<int>(tuning::kStagedMapBinBytes / pack_bytes) | 1;
    return min(packs * tuning::kWideChannels, tuning::kStagedMapChannels);
  }

  void run_staged_map(Task all, W* copy) const {
    const ChannelBlock<T>& map = all.features;
    Coverage coverage;
    cover(all, coverage);
    const int depth = staged_map_depth();
    const int64_t bands = Bands(map.maps).above(map.maps.height);
    for_each_task(ceil_div(map.channels.end, depth) * bands, [&](int64_t task) {
      const int c = static_cast<int>(task / bands) * depth;
      const ChannelBlock<T> some = map.part(c, depth);
      coverage.stage(some, static_cast<int>(task % bands), some.dense(copy + c * map.maps.area()));
    });
    all.whole = copy;
    std::vector<Task> tasks;
    add_runs(all, tasks);
    run(tasks);
  }

  void run(const std::vector<Task>& tasks) const {
    for_each_task<Worker>(static_cast<int64_t>(tasks.size()), threads_,
                          [&](int64_t i, Worker& worker) {
                            const Task& task = tasks[i];
                            task.strategy == Strategy::kStagedBlocks ? run_block(task, worker)
                                                                     : run_rois(task, worker);
                          });
  }

  // Each band is copied just before its first use, over rows that no later ROI reads.
  void run_block(const Task& task, Worker& worker) const {
    const ChannelBlock<T>& features = task.features;
    const View4d& maps = features.maps;
    Coverage& coverage = worker.coverage;
    cover(task, coverage);
    const bool slides =
        task.top_down && coverage.window() < maps.height && variants::ring_buffer.choose(true);
    const int row_mask = slides ? static_cast<int>(coverage.window()) - 1 : kAllRows;
    W* copy = worker.staged.reserve(features.size(row_mask));
    const Bands bands(maps);
    int staged = 0;
    for (const int k : task.rois) {
      const int bottom = task.top_down ? footprint(k, maps).rows.end : maps.height;
      for (const int needed = bands.above(bottom); staged < needed; ++staged) {
        coverage.stage(features, staged, features.dense(copy, row_mask));
      }
      worker.pooler.prepare(problem_, k, rois_[k], maps);
      pool(k, features.channels, features.template dense<const W>(copy, row_mask), worker);
    }
  }

  void run_rois(const Task& task, Worker& worker) const {
    const View4d& maps = task.features.maps;
    const bool whole = task.strategy == Strategy::kStagedMap;
    const int in_place = maps.stride_c == 1 ? tuning::kInPlaceChannels : tuning::kNchwChannels;
    const int depth = whole ? staged_map_depth() : in_place;
    const Lookahead<const W> ahead(
        whole ? HwcView<const W>{} : task.features.template in_place<const W>(),
        {0, whole ? 0 : maps.height}, maps.width, maps.channels);
    for (int i = 0; i < task.rois.count; ++i) {
      if (ahead.max_rows() > 0 && i + tuning::kLookaheadRois < task.rois.count) {
        Pooler::prefetch(problem_.grid, rois_[task.rois.first[i + tuning::kLookaheadRois]], ahead);
      }
      const int k = task.rois.first[i];
      worker.pooler.prepare(problem_, k, rois_[k], maps);
      for (int c = 0; c < maps.channels; c += depth) {
        const ChannelBlock<T> some = task.features.part(c, depth);
        if (whole) {
          pool(k, some.channels, some.dense(task.whole + c * maps.area()), worker);
        } else {
          pool(k, some.channels, some.template in_place<const W>(), worker);
        }
      }
    }
  }

  OPS_INLINE void pool(int k, Span channels, const HwcView<const W>& map, Worker& worker) const {
    const ChannelBlock<T> output = {problem_.pooled, k, channels};
    const bool vectors = map.stride_c == 1 && channels.size() >= tuning::kNarrowChannels;
    const bool in_place =
        ChannelBlock<T>::kUsableInPlace && (output.maps.stride_c == 1 || !vectors);
    // Scalar loops in place write too few bytes at a time for this to be worth its calls.
    if ((vectors || !in_place) && output.worth_prefetching()) output.prefetch();
    if (in_place) {
      return worker.pooler.pool(problem_, k, channels, map, output.template in_place<W>());
    }
    W* bins = worker.bins.reserve(output.size());
    worker.pooler.pool(problem_, k, channels, map, output.dense(bins));
    output.unpack(bins);
  }

  const Problem& problem_;
  const Rois& rois_;
  int threads_;
  std::vector<Task> tasks_;
  std::vector<Task> staged_maps_;         // these reuse one buffer
  std::vector<std::vector<int>> orders_;  // holds the tasks' sorted ROIs
};

}  // namespace detection_ops::cpu
