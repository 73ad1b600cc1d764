// Greedy NMS, a group at a time.
//
// Blocked, as a matrix factorization is: a panel of candidates is tested with SIMD against the
// boxes kept so far, and then within itself. That costs boxes times kept boxes, so a group
// switches to a BVH once the pairs ahead of it would cost more.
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
template <typename Geometry, bool kTracksOwners>
class Greedy {
 public:
  using Shape = typename Geometry::Shape;

  explicit Greedy(const Nms& problem)
      : problem_(problem),
        overlap_(Geometry::from(problem.rule)),
        rows_(rank_by_score(problem.scores)),
        boxes_(box_memory_.reserve(problem.boxes.rows)),
        statuses_(rows_.size(), Status::kUndecided),
        owners_(kTracksOwners ? rows_.size() : 0) {
    // A scatter: a gather's cache misses would not overlap, as reading a box takes many branches.
    const int count = problem.boxes.rows;
    std::vector<int> ranks(count);
    for (int rank = 0; rank < count; ++rank) ranks[rows_[rank]] = rank;
    for (int row = 0; row < count; ++row) boxes_[ranks[row]] = problem.box(overlap_, row);
  }

  int run() {
    const int count = problem_.boxes.rows;
    const GroupNumbers numbers(problem_.groups);
    const Buckets groups(count, numbers.count(), [&](int rank) { return numbers[rows_[rank]]; });

    // Large groups use all threads in turn. The rest, and the BVHs, take a thread each.
    const auto is_large = [&](int group) { return groups[group].count > tuning::kNmsLargeGroup; };
    std::vector<int> sparse;
    Kept kept;
    for (int group = 0; group < numbers.count(); ++group) {
      if (is_large(group) && !nms_by_panels(groups[group], thread_count(), kept)) {
        sparse.push_back(group);
      }
    }
    for_each_task(static_cast<int64_t>(sparse.size()),
                  [&](int64_t task) { nms_by_bvh(groups[sparse[task]]); });
    for_each_group<Kept>(numbers.count(), count, tuning::kNmsParallelMinPairs,
                         [&](int group, Kept& own) {
                           if (!is_large(group) && !nms_by_panels(groups[group], 1, own))
                             nms_by_bvh(groups[group]);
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
  struct Kept : BoxList<Geometry> {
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
  bool nms_by_panels(Buckets::Items group, int threads, Kept& kept) {
    kept.clear();
    kept.ranks.clear();
    double survival = 0;  // the share of the last panel that was kept
    for (int first = 0; first < group.count; first += tuning::kNmsPanel) {
      const int earlier = kept.size();
      const double pairs = pairs_ahead(group.count - first, earlier, survival);
      if (variants::bvh.choose(pairs > bvh_cost(group.count, threads))) return false;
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
      survival = static_cast<double>(kept.size() - earlier) / panel.count;
    }
    return true;
  }

  // Forecasts the tests that panels have still to make, if boxes go on surviving at this rate.
  double pairs_ahead(int remaining, int kept, double survival) const {
    const double missing = problem_.max_output - kept;
    const double reached = survival * remaining > missing ? missing / survival : remaining;
    const double scanned = survival + (1 - survival) * tuning::kSuppressorDepth;
    return reached * scanned * (kept + survival * reached / 2);
  }

  // In the same unit. A BVH starts afresh, has no early exit, and takes one thread.
  static double bvh_cost(int count, int threads) {
    constexpr double kInFloat32 =
        Geometry::kRotated ? tuning::kBvhRotatedPairsPerBox : tuning::kBvhPairsPerBox;
    const double pairs_per_box = kInFloat32 * sizeof(float) / sizeof(typename Geometry::Scalar);
    return count * pairs_per_box * min(threads, tuning::kNmsMaxSpeedup);
  }

  void nms_by_bvh(Buckets::Items group) {
    nms_bvh(overlap_, boxes_, group, statuses_.data(), kTracksOwners ? owners_.data() : nullptr);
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
  Geometry overlap_;
  std::vector<int> rows_;
  Scratch<Shape> box_memory_;
  Shape* boxes_;
  std::vector<Status> statuses_;
  std::vector<int> owners_;  // ranks
};

}  // namespace detection_ops::cpu
