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
// Threads keep far apart in the output: two that touch a fresh huge page together each clear one.
//
// A `Pooler` is the op's own part, with one instance per thread:
//   prepare(problem, roi, maps)            works out the ROI's bins
//   pool(problem, k, channels, map, bins)  fills them for some channels
//   static reads(grid, reach)              estimates the pixels that this takes, per channel
#pragma once

#include <algorithm>
#include <vector>

#include "cpu/blocks.h"
#include "cpu/rois.h"

namespace detection_ops::cpu {

template <typename T, typename Pooler, typename Problem>
class Forward {
 public:
  Forward(const Problem& problem, const Rois& rois)
      : problem_(problem), rois_(rois), threads_(choose_threads()) {}

  void run() const {
    const Maps& pooled = problem_.pooled;
    prefer_huge_pages(pooled.data, pooled.elements() * int64_t{sizeof(T)});
    for (const int k : rois_.rejected()) {
      std::fill_n(pooled.at<T>(k), pooled.stride_n, filler_for<T>(rois_[k].status));
    }
    const Pyramid& features = problem_.features;
    const int images = features.maps[0].count;
    const int depth = channels_per_copy(int64_t{features.levels} * images, pooled.channels);
    std::vector<Task> tasks;
    Scratch<W> whole;
    for (int level = 0; level < features.levels; ++level) {
      for (int image = 0; image < images; ++image) {
        const Block<T> map = {features.maps[level], image, {0, pooled.channels}};
        const Buckets::Items rois = rois_.on_plane(level, image);
        if (rois.count == 0) continue;
        if (!worth_staging(map.maps, rois)) {
          add_runs({map, rois, Way::kInPlace}, tasks);
        } else if (worth_staging_whole(map, rois)) {
          run_whole(map, rois, whole.reserve(map.size()));
        } else {
          for (int c = 0; c < pooled.channels; c += depth) {
            tasks.push_back({map.part(c, depth), rois, Way::kByBlocks});
          }
        }
      }
    }
    run(tasks);
  }

 private:
  using W = Wide<T>;

  enum class Way : uint8_t { kInPlace, kByBlocks, kWhole };

  struct Task {
    Block<T> features;
    Buckets::Items rois;
    Way way;
    const W* whole = nullptr;  // dense copies of its blocks, one after another
  };

  struct Worker {
    Pooler pooler;
    Scratch<W> staged;
    Scratch<W> bins;
    std::vector<char> covered;
  };

  // Long runs come first, and short ones even out the end.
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
        pixels += Pooler::reads(problem_.grid, reach_of(problem_.grid, roi, maps));
      }
      work += pixel_work(pixels, problem_.pooled.channels);
    }
    return threads_for(work);
  }

  bool worth_staging_whole(const Block<T>& map, Buckets::Items rois) const {
    const int64_t outputs = rois.count * problem_.pooled.stride_n;
    return map.size() > 0 && outputs / tuning::kWholeCopyFromRatio >= map.size() &&
           outputs * int64_t{sizeof(T)} >= tuning::kWholeCopyFromBytes;
  }

  bool worth_staging(const Maps& maps, Buckets::Items rois) const {
    // An empty map has a null address, which cannot be offset to a channel.
    if (!Block<T>::kUsableInPlace || maps.area() == 0) return true;
    if (maps.stride_c == 1 || maps.channels < tuning::kNarrowChannels) return false;
    double reads = 0;
    double reached = 0;
    for (const int k : rois) {
      const Reach reach = reach_of(problem_.grid, rois_[k], maps);
      reads += Pooler::reads(problem_.grid, reach);
      reached +=
          static_cast<double>(reach.rows.size()) * (reach.columns.size() + tuning::kCoverageCell);
    }
    return reads > tuning::kStagingCost * lesser(reached, static_cast<double>(maps.area()));
  }

  // Copies the runs of pixels that the ROIs reach. The rest is never read.
  void stage(const Block<T>& features, Buckets::Items rois, W* copy, Worker& worker) const {
    constexpr int kCell = tuning::kCoverageCell;
    const Maps& maps = features.maps;
    const int cells = ceil_div(maps.width, kCell);
    worker.covered.assign(int64_t{maps.height} * cells, 0);
    const auto row_of = [&](int y) { return worker.covered.data() + int64_t{y} * cells; };
    for (const int k : rois) {
      const Reach reach = reach_of(problem_.grid, rois_[k], maps);
      for (int y = reach.rows.begin; y < reach.rows.end; ++y) {
        std::fill(row_of(y) + reach.columns.begin / kCell,
                  row_of(y) + ceil_div(reach.columns.end, kCell), 1);
      }
    }
    for (int y = 0; y < maps.height; ++y) {
      char* const row = row_of(y);
      char* const row_end = row + cells;
      const auto column = [&](const char* cell) {
        return lesser(static_cast<int>(cell - row) * kCell, maps.width);
      };
      for (char* begin = std::find(row, row_end, 1); begin != row_end;) {
        char* const end = std::find(begin, row_end, 0);
        features.pack_run(y, {column(begin), column(end)}, copy);
        begin = std::find(end, row_end, 1);
      }
    }
  }

  void run_whole(const Block<T>& map, Buckets::Items rois, W* copy) const {
    constexpr int kDepth = tuning::kWideChannels;
    for_each_task<Worker>(ceil_div(map.channels.end, kDepth), [&](int64_t task, Worker& worker) {
      const int c = static_cast<int>(task) * kDepth;
      stage(map.part(c, kDepth), rois, copy + c * map.maps.area(), worker);
    });
    std::vector<Task> tasks;
    add_runs({map, rois, Way::kWhole, copy}, tasks);
    run(tasks);
  }

  void run(const std::vector<Task>& tasks) const {
    for_each_task<Worker>(
        static_cast<int64_t>(tasks.size()), threads_, [&](int64_t i, Worker& worker) {
          const Task& task = tasks[i];
          task.way == Way::kByBlocks ? run_block(task, worker) : run_rois(task, worker);
        });
  }

  void run_block(const Task& task, Worker& worker) const {
    const Block<T>& features = task.features;
    W* copy = worker.staged.reserve(features.size());
    stage(features, task.rois, copy, worker);
    // Each block starts at a different ROI, and wraps round.
    const int64_t count = task.rois.count;
    const int64_t start = count * features.channels.begin / features.maps.channels;
    for (int64_t i = start; i < start + count; ++i) {
      const int k = task.rois.first[i < count ? i : i - count];
      worker.pooler.prepare(problem_, rois_[k], features.maps);
      pool(k, features.channels, features.template dense<const W>(copy), worker);
    }
  }

  void run_rois(const Task& task, Worker& worker) const {
    const Maps& maps = task.features.maps;
    const bool whole = task.way == Way::kWhole;
    const int in_place = maps.stride_c == 1 ? tuning::kInPlaceChannels : tuning::kPlanarChannels;
    const int depth = whole ? tuning::kWideChannels : in_place;
    for (const int k : task.rois) {
      worker.pooler.prepare(problem_, rois_[k], maps);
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
    if (Block<T>::kUsableInPlace && (output.maps.stride_c == 1 || !vectors)) {
      return worker.pooler.pool(problem_, k, channels, map, output.template in_place<W>());
    }
    output.prefetch();
    W* bins = worker.bins.reserve(output.size());
    worker.pooler.pool(problem_, k, channels, map, output.dense(bins));
    output.unpack(bins);
  }

  const Problem& problem_;
  const Rois& rois_;
  int threads_;
};

template <template <typename> class Pooler, typename Problem>
void run_forward(const Problem& problem, const Rois& rois) {
  visit_floating(problem.dtype, [&](auto value) {
    using T = decltype(value);
    Forward<T, Pooler<Wide<T>>, Problem>(problem, rois).run();
  });
}

}  // namespace detection_ops::cpu
