// Greedy NMS, a group at a time.
//
// Blocked, as a matrix factorization is: a panel of candidates is tested with SIMD against the
// boxes kept so far, and then within itself. That costs boxes times kept boxes, so a large group
// that keeps many switches to a BVH.
#include <vector>

#include "cpu/boxes/box_list.h"
#include "cpu/boxes/nms_bvh.h"
#include "cpu/boxes/ranking.h"
#include "cpu/boxes/solve.h"
#include "cpu/boxes/variants.h"

namespace detection_ops::cpu {
namespace {

// Boxes are indexed here by their rank in the order of scores.
template <typename T>
class Greedy {
 public:
  explicit Greedy(const Nms& problem)
      : problem_(problem),
        overlap_(problem.rule.in<T>()),
        rows_(rank_by_score(problem.scores)),
        boxes_(box_memory_.reserve(problem.boxes.rows)),
        statuses_(rows_.size(), Status::kUndecided) {
    for (size_t rank = 0; rank < rows_.size(); ++rank) boxes_[rank] = problem.box<T>(rows_[rank]);
  }

  int run() {
    const int count = problem_.boxes.rows;
    const GroupNumbers numbers(problem_.groups);
    const Buckets groups(count, numbers.count(), [&](int rank) { return numbers[rows_[rank]]; });

    // Large groups use all threads in turn. The rest, and the BVHs, take a thread each.
    const auto is_large = [&](int group) {
      return groups[group].count > tuning::kNmsLargeGroup || variants::bvh.wanted(false);
    };
    static_assert(tuning::kBvhMinRemaining >= tuning::kNmsLargeGroup);
    std::vector<int> sparse;
    BoxList<T> kept;
    for (int group = 0; group < numbers.count(); ++group) {
      if (is_large(group) && !nms_by_panels(groups[group], kept)) sparse.push_back(group);
    }
    for_each_task(static_cast<int64_t>(sparse.size()), [&](int64_t task) {
      nms_bvh(overlap_, boxes_, groups[sparse[task]], statuses_.data());
    });
    for_each_group<BoxList<T>>(numbers.count(), count, tuning::kNmsParallelMinPairs,
                               [&](int group, BoxList<T>& own) {
                                 if (!is_large(group)) nms_by_panels(groups[group], own);
                               });

    int written = 0;
    for (int rank = 0; rank < count && written < problem_.max_output; ++rank) {
      if (statuses_[rank] == Status::kKept) problem_.kept[written++] = rows_[rank];
    }
    return written;
  }

 private:
  // Only the tests within a panel are serial. Those against earlier panels go first, in parallel.
  // Returns false if it gave up, because a BVH would be quicker.
  bool nms_by_panels(Buckets::Items group, BoxList<T>& kept) {
    kept.clear();
    for (int first = 0; first < group.count; first += tuning::kNmsPanel) {
      const int earlier = kept.size();
      if (variants::bvh.choose(bvh_is_quicker(group.count, first, earlier))) return false;
      const Buckets::Items panel = group.slice(first, tuning::kNmsPanel);
      if (earlier > 0) suppress_by_earlier_panels(panel, kept);
      for (const int rank : panel) {
        if (statuses_[rank] == Status::kSuppressed) continue;
        if (kept.suppress(overlap_, boxes_[rank], {earlier, kept.size()})) continue;
        statuses_[rank] = Status::kKept;
        kept.add(overlap_, boxes_[rank]);
        if (kept.size() == problem_.max_output) return true;
      }
    }
    return true;
  }

  // A BVH has no early exit. Where max_output may soon end the work, it pays only once the panels
  // have cost as much.
  bool bvh_is_quicker(int count, int done, int kept) const {
    if (kept < tuning::kBvhMinKept || count - done < tuning::kBvhMinRemaining) return false;
    return problem_.max_output - kept >= tuning::kBvhMinRemaining ||
           int64_t{done} * kept >= int64_t{count} * tuning::kBvhMinKept;
  }

  void suppress_by_earlier_panels(Buckets::Items panel, const BoxList<T>& kept) {
    const bool threaded = int64_t{panel.count} * kept.size() >= tuning::kNmsParallelMinPairs;
    const int share = threaded ? tuning::kNmsSlice : panel.count;
    for_each_task(ceil_div(panel.count, share), [&](int64_t task) {
      const auto slice = panel.slice(static_cast<int>(task) * share, share);
      for (int first = 0; first < kept.size(); first += tuning::kNmsKeptTile) {
        const Span tile = {first, min(first + tuning::kNmsKeptTile, kept.size())};
        for (const int rank : slice) {
          if (statuses_[rank] == Status::kUndecided &&
              kept.suppress(overlap_, boxes_[rank], tile)) {
            statuses_[rank] = Status::kSuppressed;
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
  std::vector<Status> statuses_;
};

}  // namespace

int solve(const Nms& problem) {
  return problem.in_float64() ? Greedy<double>(problem).run() : Greedy<float>(problem).run();
}

}  // namespace detection_ops::cpu
