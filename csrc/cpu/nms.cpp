// Greedy NMS. A candidate is tested only against the kept boxes of its own group, many at a time,
// and only until one of them drops it.
#include <vector>

#include "cpu/buckets.h"
#include "cpu/kernels.h"
#include "cpu/ranking.h"
#include "cpu/solve.h"
#include "cpu/threads.h"
#include "cpu/tuning.h"

namespace detection_ops::cpu {
namespace {

template <typename T>
class KeptBoxes {
 public:
  static constexpr int kBlock = BoxBlock<T>::kSize;

  int size() const { return size_; }

  void clear() {
    blocks_.clear();
    size_ = 0;
  }

  void add(const Overlap<T>& overlap, const Box<T>& box) {
    if (size_ % kBlock == 0) {
      blocks_.emplace_back();
      for (int lane = 0; lane < kBlock; ++lane) put(lane, overlap, Overlap<T>::nowhere());
    }
    put(size_++ % kBlock, overlap, box);
  }

  // Tests `box` against at least the boxes in `range`.
  bool suppress(const Overlap<T>& overlap, const Box<T>& box, Span range) const {
    return kernels_.overlaps_any(overlap, box, blocks_.data() + range.begin / kBlock,
                                 blocks_.data() + ceil_div(range.end, kBlock));
  }

 private:
  void put(int lane, const Overlap<T>& overlap, const Box<T>& box) {
    BoxBlock<T>& block = blocks_.back();
    block.x1[lane] = box.x1;
    block.y1[lane] = box.y1;
    block.x2[lane] = box.x2;
    block.y2[lane] = box.y2;
    block.area[lane] = overlap.area(box);
  }

  const ComputeKernels<T>& kernels_ = kernels();
  std::vector<BoxBlock<T>> blocks_;
  int size_ = 0;
};

// Boxes are known here by their rank in the order of scores.
template <typename T>
class Greedy {
 public:
  explicit Greedy(const Nms& problem)
      : problem_(problem),
        overlap_(problem.overlap<T>()),
        rows_(rank_by_score(problem.scores)),
        boxes_(rows_.size()),
        fates_(rows_.size(), Fate::kOpen) {
    for (size_t rank = 0; rank < rows_.size(); ++rank) boxes_[rank] = problem.box<T>(rows_[rank]);
  }

  int run() {
    const int count = problem_.boxes.rows;
    const bool grouped = problem_.groups.data != nullptr;
    const GroupNumbers numbers = grouped ? number_groups(problem_.groups) : GroupNumbers{{}, 1};
    const Buckets groups(count, numbers.count,
                         [&](int rank) { return grouped ? numbers.of_row[rows_[rank]] : 0; });

    // Large groups use all threads in turn. The rest are dealt out, about a panel of boxes a task.
    const auto is_large = [&](int group) { return groups[group].count > tuning::kNmsLargeGroup; };
    KeptBoxes<T> kept;
    for (int group = 0; group < numbers.count; ++group) {
      if (is_large(group)) settle(groups[group], kept);
    }
    const bool threaded = int64_t{count} * (count / numbers.count) >= tuning::kNmsThreadsFromPairs;
    const int tasks = threaded ? lesser(numbers.count, ceil_div(count, tuning::kNmsPanel)) : 1;
    for_each_task<KeptBoxes<T>>(tasks, [&](int64_t task, KeptBoxes<T>& own) {
      const auto first_group = [&](int64_t of) {
        return static_cast<int>(of * numbers.count / tasks);
      };
      for (int group = first_group(task); group < first_group(task + 1); ++group) {
        if (!is_large(group)) settle(groups[group], own);
      }
    });

    int written = 0;
    for (int rank = 0; rank < count && written < problem_.max_output; ++rank) {
      if (fates_[rank] == Fate::kKept) problem_.kept[written++] = rows_[rank];
    }
    return written;
  }

 private:
  enum class Fate : uint8_t { kOpen, kKept, kDropped };

  // Only the tests within a panel depend on each other. Those against earlier panels go first.
  void settle(Buckets::Items group, KeptBoxes<T>& kept) {
    kept.clear();
    for (int first = 0; first < group.count; first += tuning::kNmsPanel) {
      const Buckets::Items panel = group.slice(first, tuning::kNmsPanel);
      const int earlier = kept.size();
      if (earlier > 0) drop_by_earlier(panel, kept);
      for (const int rank : panel) {
        if (fates_[rank] == Fate::kDropped) continue;
        if (kept.suppress(overlap_, boxes_[rank], {earlier, kept.size()})) continue;
        fates_[rank] = Fate::kKept;
        kept.add(overlap_, boxes_[rank]);
        if (kept.size() == problem_.max_output) return;
      }
    }
  }

  void drop_by_earlier(Buckets::Items panel, const KeptBoxes<T>& kept) {
    const bool threaded = int64_t{panel.count} * kept.size() >= tuning::kNmsThreadsFromPairs;
    const int share = threaded ? tuning::kNmsSlice : panel.count;
    for_each_task(ceil_div(panel.count, share), [&](int64_t task) {
      const auto slice = panel.slice(static_cast<int>(task) * share, share);
      for (int first = 0; first < kept.size(); first += tuning::kNmsKeptTile) {
        const Span tile = {first, lesser(first + tuning::kNmsKeptTile, kept.size())};
        for (const int rank : slice) {
          if (fates_[rank] == Fate::kOpen && kept.suppress(overlap_, boxes_[rank], tile)) {
            fates_[rank] = Fate::kDropped;
          }
        }
      }
    });
  }

  const Nms& problem_;
  Overlap<T> overlap_;
  std::vector<int> rows_;
  std::vector<Box<T>> boxes_;
  std::vector<Fate> fates_;
};

}  // namespace

int solve(const Nms& problem) {
  return problem.needs_float64() ? Greedy<double>(problem).run() : Greedy<float>(problem).run();
}

}  // namespace detection_ops::cpu
