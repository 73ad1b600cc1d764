// Greedy NMS, a group at a time.
//
// A candidate is tested against the kept boxes, many at once, until one drops it. That costs boxes
// times kept boxes, so a large group that keeps many is settled through a tree instead.
#include <vector>

#include "cpu/boxes/box_list.h"
#include "cpu/boxes/nms_bvh.h"
#include "cpu/boxes/ranking.h"
#include "cpu/boxes/solve.h"

namespace detection_ops::cpu {
namespace {

// Boxes are known here by their rank in the order of scores.
template <typename T>
class Greedy {
 public:
  explicit Greedy(const Nms& problem)
      : problem_(problem),
        overlap_(problem.rule.in<T>()),
        rows_(rank_by_score(problem.scores)),
        boxes_(box_memory_.reserve(problem.boxes.rows)),
        fates_(rows_.size(), Fate::kOpen) {
    for (size_t rank = 0; rank < rows_.size(); ++rank) boxes_[rank] = problem.box<T>(rows_[rank]);
  }

  int run() {
    const int count = problem_.boxes.rows;
    const GroupNumbers numbers(problem_.groups);
    const Buckets groups(count, numbers.count(), [&](int rank) { return numbers[rows_[rank]]; });

    // Large groups use all threads in turn. The rest, and the trees, take a thread each.
    const auto is_large = [&](int group) { return groups[group].count > tuning::kNmsLargeGroup; };
    static_assert(tuning::kNmsTreeFromLeft >= tuning::kNmsLargeGroup);
    std::vector<int> sparse;
    BoxList<T> kept;
    for (int group = 0; group < numbers.count(); ++group) {
      if (is_large(group) && !settle_by_panels(groups[group], kept)) sparse.push_back(group);
    }
    for_each_task(static_cast<int64_t>(sparse.size()), [&](int64_t task) {
      settle_by_tree(overlap_, boxes_, groups[sparse[task]], fates_.data());
    });
    for_each_group<BoxList<T>>(numbers.count(), count, tuning::kNmsThreadsFromPairs,
                               [&](int group, BoxList<T>& own) {
                                 if (!is_large(group)) settle_by_panels(groups[group], own);
                               });

    int written = 0;
    for (int rank = 0; rank < count && written < problem_.max_output; ++rank) {
      if (fates_[rank] == Fate::kKept) problem_.kept[written++] = rows_[rank];
    }
    return written;
  }

 private:
  // Only the tests within a panel depend on each other. Those against earlier panels go first.
  // Returns false if it gave up, because a tree would be quicker.
  bool settle_by_panels(Buckets::Items group, BoxList<T>& kept) {
    kept.clear();
    for (int first = 0; first < group.count; first += tuning::kNmsPanel) {
      const int earlier = kept.size();
      if (tree_is_quicker(group.count, first, earlier)) return false;
      const Buckets::Items panel = group.slice(first, tuning::kNmsPanel);
      if (earlier > 0) drop_by_earlier(panel, kept);
      for (const int rank : panel) {
        if (fates_[rank] == Fate::kDropped) continue;
        if (kept.suppress(overlap_, boxes_[rank], {earlier, kept.size()})) continue;
        fates_[rank] = Fate::kKept;
        kept.add(overlap_, boxes_[rank]);
        if (kept.size() == problem_.max_output) return true;
      }
    }
    return true;
  }

  // A tree settles the whole group. Where max_output may soon end the work, that is worth its cost
  // only once the panels have cost as much.
  bool tree_is_quicker(int count, int done, int kept) const {
    if (kept < tuning::kNmsTreeFromKept || count - done < tuning::kNmsTreeFromLeft) return false;
    return problem_.max_output - kept >= tuning::kNmsTreeFromLeft ||
           int64_t{done} * kept >= int64_t{count} * tuning::kNmsTreeFromKept;
  }

  void drop_by_earlier(Buckets::Items panel, const BoxList<T>& kept) {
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
  Scratch<Box<T>> box_memory_;
  Box<T>* boxes_;
  std::vector<Fate> fates_;
};

}  // namespace

int solve(const Nms& problem) {
  return problem.in_float64() ? Greedy<double>(problem).run() : Greedy<float>(problem).run();
}

}  // namespace detection_ops::cpu
