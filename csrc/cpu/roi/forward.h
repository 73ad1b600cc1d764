// The forward pass of both ROI ops.
//
// The inner loops want float32 or float64 values with a pixel's channels adjacent. Each map takes
// one of three ways:
//   in place   It is like that, or has too few channels or ROIs to be worth a copy. Tasks are runs
//              of ROIs.
//   by blocks  A task copies a block of channels, only where ROIs reach, and pools all the map's
//              ROIs while that copy is in cache.
//   whole      The output dwarfs the map, so all blocks are copied first, and tasks are runs of
//              ROIs. Each fresh page of output is then filled while its clearing keeps it in cache.
//
// Unless the output dwarfs it, a large map's ROIs are taken from the top down. Neighbours then find
// their pixels in cache, and a block's copy need hold only the latest rows.
//
// A `Pooler` is the op's own part, with one instance per thread:
//   prepare(problem, k, roi, maps)         works out the ROI's bins
//   pool(problem, k, channels, map, bins)  fills them for some channels
//   static reads(grid, reach)              estimates the pixels that this takes, per channel
//   static kStreams                        whether it goes along whole rows of the ROI
#pragma once

#include <algorithm>
#include <vector>

#include "cpu/roi/channel_block.h"
#include "cpu/roi/coverage.h"
#include "cpu/roi/decoded_rois.h"

namespace detection_ops::cpu {

template <typename T, typename Pooler, typename Problem>
class Forward {
 public:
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
    const Maps& pooled = problem_.pooled;
    const int64_t bytes = pooled.elements() * int64_t{sizeof(T)};
    prefer_huge_pages(pooled.data, bytes);
    // The blocks of a map visit its ROIs in step, and so would meet on each fresh page.
    const auto by_blocks = [](const Task& task) { return task.way == Way::kByBlocks; };
    if (std::any_of(tasks_.begin(), tasks_.end(), by_blocks)) touch_huge_pages(pooled.data, bytes);
    for (const int k : rois_.rejected()) {
      std::fill_n(pooled.at<T>(k), pooled.stride_n, filler_for<T>(rois_[k].status));
    }
    Scratch<W> copy;
    for (const Task& whole : wholes_) run_whole(whole, copy.reserve(whole.features.size()));
    run(tasks_);
  }

 private:
  using W = Wide<T>;

  enum class Way : uint8_t { kInPlace, kByBlocks, kWhole };

  struct Task {
    Block<T> features;
    Buckets::Items rois;
    Way way;
    bool top_down = false;     // whether the ROIs are in that order
    const W* whole = nullptr;  // dense copies of its blocks, one after another
  };

  struct Worker {
    Pooler pooler;
    Coverage coverage;
    Scratch<W> staged;
    Scratch<W> bins;
  };

  void plan(const Block<T>& map, Buckets::Items rois, int depth) {
    const bool dwarfed = is_dwarfed(map, rois);
    if (!worth_staging(map.maps, rois)) {
      const bool sweeps = !dwarfed && has_vectors<T>(map.maps) && worth_sweeping(map);
      if (sweeps) rois = sorted_top_down(map.maps, rois);
      return add_runs({map, rois, Way::kInPlace, sweeps}, tasks_);
    }
    if (dwarfed) return wholes_.push_back({map, rois, Way::kWhole});
    const bool sweeps = worth_sweeping(map.part(0, depth));
    if (sweeps) rois = sorted_top_down(map.maps, rois);
    for (int c = 0; c < map.channels.end; c += depth) {
      tasks_.push_back({map.part(c, depth), rois, Way::kByBlocks, sweeps});
    }
  }

  Reach reach(int k, const Maps& maps) const { return reach_of(problem_.grid, rois_[k], maps); }

  Buckets::Items sorted_top_down(const Maps& maps, Buckets::Items rois) {
    orders_.push_back(Bands(maps).top_down(rois, [&](int k) { return reach(k, maps); }));
    return {orders_.back().data(), rois.count};
  }

  // Long runs come first, which keeps threads off each other's fresh pages. Short ones even out the
  // end.
  void add_runs(Task all, std::vector<Task>& tasks) const {
    const Buckets::Items rois = all.rois;
    const auto least =
        static_cast<int>(ceil_div(tuning::kOutputsPerTask, problem_.pooled.stride_n));
    for (int first = 0; first < rois.count; first += all.rois.count) {
      const int part = (rois.count - first) / (threads_ * tuning::kPartsOfShare);
      all.rois = rois.slice(first, greater(part, least));
      tasks.push_back(all);
    }
  }

  int choose_threads() const {
    double work = 0;
    for (int k = 0; k < problem_.rois.count && work < tuning::kRoiThreadsFromWork; ++k) {
      double pixels = static_cast<double>(problem_.pooled.area());
      if (const Roi& roi = rois_[k]; roi.status == RoiStatus::kValid) {
        const Maps& maps = problem_.features.maps[roi.level];
        pixels += Pooler::reads(problem_.grid, reach(k, maps));
      }
      work += pixel_work(pixels, problem_.pooled.channels);
    }
    return threads_for(work);
  }

  // Whether the output is so large that writing it in order matters more than reading in order.
  bool is_dwarfed(const Block<T>& map, Buckets::Items rois) const {
    const int64_t outputs = rois.count * problem_.pooled.stride_n;
    return map.size() > 0 && outputs / tuning::kWholeCopyFromRatio >= map.size() &&
           outputs * int64_t{sizeof(T)} >= tuning::kWholeCopyFromBytes;
  }

  static bool worth_sweeping(const Block<T>& features) {
    return features.channels.size() >= tuning::kNarrowChannels &&
           features.size() * int64_t{sizeof(W)} >= tuning::kSweepFromBytes;
  }

  bool worth_staging(const Maps& maps, Buckets::Items rois) const {
    // An empty map has a null address, which cannot be offset to a channel.
    if (!Block<T>::kUsableInPlace || maps.area() == 0) return true;
    if (maps.stride_c == 1 || maps.channels < tuning::kNarrowChannels) return false;
    double reads = 0;
    double reached = 0;
    for (const int k : rois) {
      const Reach pixels = reach(k, maps);
      reads += Pooler::reads(problem_.grid, pixels);
      reached +=
          static_cast<double>(pixels.rows.size()) * (pixels.columns.size() + tuning::kCoverageCell);
    }
    return reads > tuning::kStagingCost * lesser(reached, static_cast<double>(maps.area()));
  }

  void cover(const Task& task, Coverage& coverage) const {
    coverage.reset(task.features.maps);
    for (const int k : task.rois) coverage.add(reach(k, task.features.maps));
  }

  // Deep blocks have long rows to stream. An odd number of packs spreads over all the cache's sets.
  int whole_depth() const {
    if (!Pooler::kStreams) return tuning::kWideChannels;
    const int64_t pack_bytes = problem_.pooled.area() * tuning::kWideChannels * int64_t{sizeof(W)};
    const auto packs = static_cast<int>(tuning::kWholeCopyBinBytes / pack_bytes) | 1;
    return lesser(packs * tuning::kWideChannels, tuning::kWholeCopyChannels);
  }

  void run_whole(Task all, W* copy) const {
    const Block<T>& map = all.features;
    Coverage coverage;
    cover(all, coverage);
    const int depth = whole_depth();
    const int64_t bands = Bands(map.maps).above(map.maps.height);
    for_each_task(ceil_div(map.channels.end, depth) * bands, [&](int64_t task) {
      const int c = static_cast<int>(task / bands) * depth;
      const Block<T> some = map.part(c, depth);
      coverage.stage(some, static_cast<int>(task % bands), some.dense(copy + c * map.maps.area()));
    });
    all.whole = copy;
    std::vector<Task> tasks;
    add_runs(all, tasks);
    run(tasks);
  }

  void run(const std::vector<Task>& tasks) const {
    for_each_task<Worker>(
        static_cast<int64_t>(tasks.size()), threads_, [&](int64_t i, Worker& worker) {
          const Task& task = tasks[i];
          task.way == Way::kByBlocks ? run_block(task, worker) : run_rois(task, worker);
        });
  }

  // Each band is copied just before its first use, over rows that no later ROI reads.
  void run_block(const Task& task, Worker& worker) const {
    const Block<T>& features = task.features;
    const Maps& maps = features.maps;
    Coverage& coverage = worker.coverage;
    cover(task, coverage);
    const bool slides = task.top_down && coverage.window() < maps.height;
    const int rows = slides ? static_cast<int>(coverage.window()) : maps.height;
    const int row_mask = slides ? rows - 1 : kAllRows;
    W* copy = worker.staged.reserve(int64_t{rows} * maps.width * features.channels.size());
    const Bands bands(maps);
    int staged = 0;
    for (const int k : task.rois) {
      for (const int needed = bands.above(reach(k, maps).rows.end); staged < needed; ++staged) {
        coverage.stage(features, staged, features.dense(copy, row_mask));
      }
      worker.pooler.prepare(problem_, k, rois_[k], maps);
      pool(k, features.channels, features.template dense<const W>(copy, row_mask), worker);
    }
  }

  void run_rois(const Task& task, Worker& worker) const {
    const Maps& maps = task.features.maps;
    const bool whole = task.way == Way::kWhole;
    const int in_place = maps.stride_c == 1 ? tuning::kInPlaceChannels : tuning::kPlanarChannels;
    const int depth = whole ? whole_depth() : in_place;
    for (const int k : task.rois) {
      worker.pooler.prepare(problem_, k, rois_[k], maps);
      for (int c = 0; c < maps.channels; c += depth) {
        const Block<T> some = task.features.part(c, depth);
        pool(k, some.channels,
             whole ? some.dense(task.whole + c * maps.area()) : some.template in_place<const W>(),
             worker);
      }
    }
  }

  void pool(int k, Span channels, Pixels<const W> map, Worker& worker) const {
    const Block<T> output = {problem_.pooled, k, channels};
    const bool vectors = map.stride_c == 1 && channels.size() >= tuning::kNarrowChannels;
    const bool in_place = Block<T>::kUsableInPlace && (output.maps.stride_c == 1 || !vectors);
    // Scalar loops in place write too few bytes at a time for this to be worth its calls.
    if (vectors || !in_place) output.prefetch();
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
  std::vector<Task> wholes_;  // maps that are staged whole, which take turns with one copy
  std::vector<std::vector<int>> orders_;  // holds the tasks' sorted ROIs
};

}  // namespace detection_ops::cpu
