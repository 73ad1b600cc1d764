// Greedy NMS through a tree of all the boxes, in one launch.
//
// A warp claims a box at a time (see fates.cuh), since searches differ widely in length. It finds
// the boxes of earlier runs that would drop its own, waits for their fates and publishes its own. A
// box that also hangs on others of its run is worked out together with them, so the longest chain
// takes two waits per run. Bound by the latency of the tree's loads.
#include "cuda/boxes/bvh.cuh"
#include "cuda/boxes/nms.cuh"
#include "cuda/common/launch.cuh"

namespace detection_ops::cuda {
namespace {

constexpr int kThreads = tuning::kNmsTreeWarps * kWarpSize;
static_assert(tuning::kNmsTreeBlocks * tuning::kNmsTreeWarps < 1 << 16,
              "each warp claims once past the last box, and counts have only this much room");

// The boxes that would drop a warp's box if they are kept. The search goes on past those that are
// not settled, while there is a lane to hold each. Were it to stop for them, it would finish only
// after their searches, and so on down a crowd.
class Threats {
 public:
  static constexpr int kNone = -1;

  __device__ __forceinline__ explicit Threats(const Ledger& ledger) : ledger_(ledger) {}

  // These take the whole warp, and return true once a threat is known to be kept.
  __device__ __forceinline__ bool add(int rank) {
    if (!any_lane(rank != kNone)) return false;
    while (true) {
      if (any_lane(is_kept(rank) | is_kept(awaited_))) return true;
      if (awaited_ == kNone) {
        awaited_ = rank;
        rank = kNone;
      }
      if (!any_lane(rank != kNone)) return false;
      rank = from_lane(rank, (lane_index() + 1) % kWarpSize);  // in search of a free lane
    }
  }

  __device__ __forceinline__ bool wait() {
    while (any_lane(awaited_ != kNone)) {
      if (any_lane(is_kept(awaited_))) return true;
    }
    return false;
  }

 private:
  // Forgets a threat that is settled.
  __device__ __forceinline__ bool is_kept(int& rank) const {
    const Fates fates = rank != kNone ? ledger_[rank / kWarpSize] : Fates{};
    const unsigned bit = 1U << (rank & (kWarpSize - 1));
    if ((fates.settled & bit) != 0) rank = kNone;
    return (fates.kept & bit) != 0;
  }

  Ledger ledger_;
  int awaited_ = kNone;
};

// With the whole warp. Whether a kept box ranked before `rank` drops `candidate`.
template <typename T>
__device__ __forceinline__ bool is_dropped(const Suppression<T>& nms, const BoxTree<T>& tree,
                                           const Candidate<T>& candidate, int rank) {
  Threats threats(nms.ranked.ledger);
  const auto visit = [&](int place) {
    const int rival = tree.ranks[place];
    const bool clashes = (rival < rank) & candidate.clashes(nms.overlap, tree.boxes[place]);
    return threats.add(clashes ? rival : Threats::kNone);
  };
  return tree.search(nms.overlap, candidate, rank, visit) || threats.wait();
}

// With the whole warp, for a box that only the lanes `droppers` of its own run could still drop.
// Such a box posts them, and settles the run up to itself once each lower box has a fate or a post.
// Either is final and enough by itself, so no fence is needed.
__device__ __forceinline__ bool survives_run(const Ledger& ledger, volatile unsigned* posted,
                                             int rank, unsigned droppers) {
  const int own_lane = rank % kWarpSize;
  if (lane_index() == 0) posted[rank] = droppers;
  // From here on, a lane stands for one box of the run.
  unsigned its_droppers = lane_index() == own_lane ? droppers : 0;
  Fates fates = {};
  for (bool unknown = lane_index() < own_lane; any_lane(unknown);) {
    if (unknown) {
      fates = ledger[rank / kWarpSize];
      its_droppers = posted[rank - own_lane + lane_index()];
      unknown = its_droppers == 0 && !has_lane(fates.settled);
    }
    if (any_lane((fates.kept & droppers) != 0)) return false;
  }
  const bool alive = lane_index() <= own_lane && !has_lane(fates.dropped());
  return (settle_warp(alive, its_droppers) >> own_lane & 1) != 0;
}

// `posted` starts as a zero for each box.
template <typename T>
__global__ void __launch_bounds__(kThreads, tuning::kNmsTreeResidentBlocks)
    settle_kernel(Suppression<T> nms, BoxTree<T> tree, unsigned* posted) {
  const Ledger& ledger = nms.ranked.ledger;
  while (true) {
    const int rank = from_lane(lane_index() == 0 ? ledger.claim(nms.max_output) : 0, 0);
    if (rank >= nms.count) return;

    const int first = rank - rank % kWarpSize;
    const Candidate<T> candidate = nms.box_at(rank);
    const unsigned droppers =
        lanes_where(first + lane_index() < rank &&
                    candidate.clashes(nms.overlap, nms.box_at(first + lane_index())));
    const bool kept = !is_dropped(nms, tree, candidate, first) &&
                      (droppers == 0 || survives_run(ledger, posted, rank, droppers));
    if (lane_index() == 0) ledger.settle(rank, kept, nms.max_output);
  }
}

}  // namespace

template <typename T>
void settle_by_tree(const Suppression<T>& nms, Context& context) {
  const BoxTree<T> tree = build_tree(nms.overlap, nms.ranked, nms.count, context);
  launch(settle_kernel<T>, context, {tuning::kNmsTreeBlocks, 1, kThreads}, nms, tree,
         allocate_zeros<unsigned>(context, nms.count));
  list_kept(nms, context);
}

template void settle_by_tree(const Suppression<float>&, Context&);
template void settle_by_tree(const Suppression<double>&, Context&);

}  // namespace detection_ops::cuda
