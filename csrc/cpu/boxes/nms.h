// Greedy NMS, a group at a time.
//
// Blocked, as a matrix factorization is: a panel of candidates is tested with SIMD against the
// boxes kept so far, and then within itself. That costs boxes times kept boxes, so a large group
// that keeps many switches to a BVH.
#pragma once

#include <vector>

#include "core/boxes/nms.h"
#include "cpu/boxes/box_list.h"
#include "cpu/boxes/nms_bvh.h"
#include "cpu/boxes/ranking.h"
#include "cpu/boxes/variants.h"

namespace detection_ops::cpu {

// Boxes are indexed here by their rank in the order of scores. With kTracksOwners, it also finds
// the best kept box that suppresses each.
template <typename T, bool kTracksOwners>
class Greedy {
 public:
  explicit Greedy(const Nms& problem)
      : problem_(problem),
        overlap_(problem.rule.in<T>()),
        rows_(rank_by_score(problem.scores)),
        boxes_(box_memory_.reserve(problem.boxes.rows)),
        statuses_(rows_.size(), Status::kUndecided),
        owners_(kTracksOwners ? rows_.size() : 0) {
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
    Kept kept;
    for (int group = 0; group < numbers.count(); ++group) {
      if (is_large(group) && !nms_by_panels(groups[group], kept)) sparse.push_back(group);
    }
    for_each_task(static_cast<int64_t>(sparse.size()), [&](int64_t task) {
      nms_bvh(overlap_, boxes_, groups[sparse[task]], statuses_.data(),
              kTracksOwners ? owners_.data() : nullptr);
    });
    for_each_group<Kept>(numbers.count(), count, tuning::kNmsParallelMinPairs,
                         [&](int group, Kept& own) {
                           if (!is_large(group)) nms_by_panels(groups[group], own);
                         });

    int written = 0;
    for (int rank = 0; rank < count && written < problem_.max_output; ++rank) {
      if (statuses_[rank] == Status::kKept) problem_.kept[written++] = rows_[rank];
    }
    return written;
  }

  // After run(): each row's index in the result, or that of the box that suppressed it.
  void write_owners(int64_t* owners) const {
    static_assert(kTracksOwners);
    int kept = 0;
    for (size_t rank = 0; rank < rows_.size(); ++rank) {
      owners[rows_[rank]] =
          statuses_[rank] == Status::kKept ? kept++ : owners[rows_[owners_[rank]]];
    }
  }

 private:
  struct Kept : BoxList<T> {
    std::vector<int> ranks;  // if kTracksOwners
  };

  // Whether one of the kept boxes in `range` suppresses this one.
  bool try_suppress(int rank, const Kept& kept, Span range) {
    const int found = kept.template find_suppressor<kTracksOwners>(overlap_, boxes_[rank], range);
    if (found < 0) return false;
    statuses_[rank] = Status::kSuppressed;
    if constexpr (kTracksOwners) owners_[rank] = kept.ranks[found];
    return true;
  }

  // Only the tests within a panel are serial. Those against earlier panels go first, in parallel.
  // Returns false if it gave up, because a BVH would be quicker.
  bool nms_by_panels(Buckets::Items group, Kept& kept) {
    kept.clear();
    kept.ranks.clear();
    for (int first = 0; first < group.count; first += tuning::kNmsPanel) {
      const int earlier = kept.size();
      if (variants::bvh.choose(bvh_is_quicker(group.count, first, earlier))) return false;
      const Buckets::Items panel = group.slice(first, tuning::kNmsPanel);
      if (earlier > 0) suppress_by_earlier_panels(panel, kept);
      for (const int rank : panel) {
        if (statuses_[rank] == Status::kSuppressed) continue;
        if (try_suppress(rank, kept, {earlier, kept.size()})) continue;
        statuses_[rank] = Status::kKept;
        kept.add(overlap_, boxes_[rank]);
        if constexpr (kTracksOwners) kept.ranks.push_back(rank);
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

  void suppress_by_earlier_panels(Buckets::Items panel, const Kept& kept) {
    const bool threaded = int64_t{panel.count} * kept.size() >= tuning::kNmsParallelMinPairs;
    const int share = threaded ? tuning::kNmsSlice : panel.count;
    for_each_task(ceil_div(panel.count, share), [&](int64_t task) {
      const auto slice = panel.slice(static_cast<int>(task) * share, share);
      for (int first = 0; first < kept.size(); first += tuning::kNmsKeptTile) {
        const Span tile = {first, min(first + tuning::kNmsKeptTile, kept.size())};
        for (const int rank : slice) {
          if (statuses_[rank] == Status::kUndecided) try_suppress(rank, kept, tile);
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
  std::vector<int> owners_;  // ranks
};

}  // namespace detection_ops::cpu
