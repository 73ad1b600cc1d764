// Greedy NMS through a BVH, in one persistent kernel.
//
// A warp claims a box at a time (see nms_status.cuh), since traversals differ widely in length. It
// finds the box's suppressors in earlier chunks, spins until those are decided, and publishes its
// own status. Suppressors within its own chunk are resolved together with it, so the critical path
// has two waits per chunk. Bound by the latency of the BVH's loads.
#include "cuda/boxes/bvh.cuh"
#include "cuda/boxes/nms.cuh"
#include "cuda/common/launch.cuh"

namespace detection_ops::cuda {
namespace {

constexpr int kThreads = tuning::kBvhWarps * kWarpSize;
static_assert(tuning::kBvhBlocks * tuning::kBvhWarps < 1 << 16,
              "each warp claims once past the last box, and counts have only this much room");

// The higher-scored boxes that overlap a warp's box. The traversal goes on past undecided ones
// while there is a lane to hold each. Spinning on them at once would serialize the traversals of a
// crowd.
class Suppressors {
 public:
  static constexpr int kNone = -1;

  __device__ __forceinline__ explicit Suppressors(const StatusArray& statuses)
      : statuses_(statuses) {}

  // These are warp-collective, and return true once a suppressor is known to be kept.
  __device__ __forceinline__ bool add(int rank) {
    if (!warp_any(rank != kNone)) return false;
    while (true) {
      if (warp_any(is_kept(rank) | is_kept(awaited_))) return true;
      if (awaited_ == kNone) {
        awaited_ = rank;
        rank = kNone;
      }
      if (!warp_any(rank != kNone)) return false;
      rank = shuffle(rank, (lane_id() + 1) % kWarpSize);  // in search of a free lane
    }
  }

  __device__ __forceinline__ bool wait() {
    while (warp_any(awaited_ != kNone)) {
      if (warp_any(is_kept(awaited_))) return true;
    }
    return false;
  }

 private:
  // Forgets a suppressor that is decided.
  __device__ __forceinline__ bool is_kept(int& rank) const {
    const ChunkStatus status = rank != kNone ? statuses_[rank / kWarpSize] : ChunkStatus{};
    const unsigned bit = 1U << (rank & (kWarpSize - 1));
    if ((status.decided & bit) != 0) rank = kNone;
    return (status.kept & bit) != 0;
  }

  StatusArray statuses_;
  int awaited_ = kNone;
};

// Warp-collective. Whether a kept box ranked before `rank` suppresses `candidate`.
template <typename Geometry>
__device__ __forceinline__ bool is_suppressed(const RankedNms<Geometry>& nms,
                                              const Bvh<Geometry>& bvh,
                                              const Candidate<Geometry>& candidate, int rank) {
  Suppressors suppressors(nms.ranked.statuses);
  const auto visit = [&](int place) {
    const int other = bvh.ranks[place];
    const auto overlap_test = [&] { return candidate.overlaps(nms.overlap, bvh.boxes[place]); };
    // A branch would cost more than the test of upright boxes.
    const bool overlaps =
        Geometry::kRotated ? other < rank && overlap_test() : (other < rank) & overlap_test();
    return suppressors.add(overlaps ? other : Suppressors::kNone);
  };
  return bvh.traverse(nms.overlap, candidate, rank, visit) || suppressors.wait();
}

// Warp-collective, for a box that only the lanes `suppressor_mask` of its own chunk could still
// suppress. It posts that mask, and resolves the chunk up to itself once each lower box has a
// status or a mask. Either is final and enough by itself, so no fence is needed.
__device__ __forceinline__ bool survives_chunk(const StatusArray& statuses,
                                               volatile unsigned* posted, int rank,
                                               unsigned suppressor_mask) {
  const int own_lane = rank % kWarpSize;
  if (lane_id() == 0) posted[rank] = suppressor_mask;
  // From here on, a lane stands for one box of the chunk.
  unsigned lane_suppressors = lane_id() == own_lane ? suppressor_mask : 0;
  ChunkStatus status = {};
  for (bool unknown = lane_id() < own_lane; warp_any(unknown);) {
    if (unknown) {
      status = statuses[rank / kWarpSize];
      lane_suppressors = posted[rank - own_lane + lane_id()];
      unknown = lane_suppressors == 0 && !lane_bit(status.decided);
    }
    if (warp_any((status.kept & suppressor_mask) != 0)) return false;
  }
  const bool alive = lane_id() <= own_lane && !lane_bit(status.suppressed());
  return (warp_greedy_nms(alive, lane_suppressors) >> own_lane & 1) != 0;
}

// `posted` starts as a zero for each box.
template <typename Geometry>
__global__ void __launch_bounds__(kThreads, tuning::kBvhMinBlocksPerSm)
    bvh_kernel(RankedNms<Geometry> nms, Bvh<Geometry> bvh, unsigned* posted) {
  const StatusArray& statuses = nms.ranked.statuses;
  while (true) {
    const int rank = shuffle(lane_id() == 0 ? statuses.claim(nms.max_output) : 0, 0);
    if (rank >= nms.count) return;

    const int first = rank - rank % kWarpSize;
    const Candidate<Geometry> candidate = nms.box_at(rank);
    const unsigned suppressor_mask = ballot(
        first + lane_id() < rank && candidate.overlaps(nms.overlap, nms.box_at(first + lane_id())));
    const bool kept =
        !is_suppressed(nms, bvh, candidate, first) &&
        (suppressor_mask == 0 || survives_chunk(statuses, posted, rank, suppressor_mask));
    if (lane_id() == 0) statuses.decide(rank, kept, nms.max_output);
  }
}

}  // namespace

template <typename Geometry>
void nms_bvh(const RankedNms<Geometry>& nms, Context& context) {
  const Bvh<Geometry> bvh = build_bvh(nms.overlap, nms.ranked, nms.count, context);
  launch(bvh_kernel<Geometry>, context, {tuning::kBvhBlocks, 1, kThreads}, nms, bvh,
         allocate_zeros<unsigned>(context, nms.count));
  compact_kept(nms, context);
}

#define OPS_INSTANTIATE(Geometry) template void nms_bvh(const RankedNms<Geometry>&, Context&);
OPS_FOR_EACH_GEOMETRY(OPS_INSTANTIATE)

}  // namespace detection_ops::cuda
