// Greedy NMS by testing every pair, with no N x N mask in memory.
//
// A block takes one chunk (see nms_status.cuh), with a lane of every warp for each of its boxes.
// The warps share out the earlier chunks and record the suppressors in them: the higher-scored
// boxes that overlap. The block then spins, reading the status of those and publishing its own,
// until all its boxes are decided. Small calls are bound by that dependency chain, and large ones
// by the IoU tests.
#include "cuda/boxes/nms.cuh"
#include "cuda/boxes/variants.h"
#include "cuda/common/block.cuh"
#include "cuda/common/launch.cuh"

namespace detection_ops::cuda {
namespace {

constexpr int kWarps = tuning::kPairwiseWarps;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kMaxChunks = tuning::kPairwiseMaxCount / kWarpSize;
template <typename Geometry>
constexpr int kMinBlocksPerSm = Geometry::kRotated ? 1 : tuning::kPairwiseMinBlocksPerSm;

// Some boxes of an earlier chunk, as a bitmask.
struct alignas(8) Suppressor {
  int chunk;
  unsigned boxes;
};

// What a thread knows of its lane's suppressors. The undecided ones are kept in a `list`.
class Suppressors {
 public:
  __device__ __forceinline__ bool suppressed() const { return suppressed_; }
  __device__ __forceinline__ bool waiting() const { return count_ > 0; }

  __device__ __forceinline__ void add(Suppressor suppressor, ChunkStatus status, Suppressor* list) {
    suppressed_ |= (suppressor.boxes & status.kept) != 0;
    suppressor.boxes &= ~status.decided;
    if (suppressor.boxes != 0 && !suppressed_) list[count_++] = suppressor;
  }

  __device__ __forceinline__ void poll(const ChunkStatus* status, Suppressor* list) {
    const int before = count_;
    count_ = 0;
    for (int i = 0; i < before && !suppressed_; ++i) add(list[i], status[list[i].chunk], list);
  }

  __device__ __forceinline__ void suppress() { suppressed_ = true; }

 private:
  int count_ = 0;
  bool suppressed_ = false;
};

// Warp-collective. Decides the boxes that have no undecided suppressor. `within` is the mask of
// lower lanes that would suppress this one.
__device__ __forceinline__ ChunkStatus decide_lanes(bool suppressed, bool waiting,
                                                    unsigned within) {
  // Lower and upper bounds on the keep mask. Each tightens the other.
  unsigned certain = 0;
  unsigned maybe = ballot(!suppressed);
  while (true) {
    const unsigned next = ballot(!suppressed && !waiting && (within & maybe) == 0);
    if (next == certain) return {certain, certain | ~maybe};
    certain = next;
    maybe = ballot(!suppressed && (within & certain) == 0);
  }
}

// Block-collective. Finds its chunk's suppressors in the chunks from `first` on. In the warp that
// takes the diagonal tile, returns the mask of lower lanes that would suppress each.
template <typename Geometry>
__device__ __forceinline__ unsigned find_suppressors(const RankedNms<Geometry>& nms, int first,
                                                     int chunk, Suppressors& suppressors,
                                                     Suppressor* list) {
  __shared__ BoxTile<Geometry> warp_tiles[kWarps];
  BoxTile<Geometry>& tile = warp_tiles[warp_id()];
  const Candidate<Geometry> candidate = nms.box_at(chunk * kWarpSize + lane_id());
  const auto status_of = [&](int other) {
    return other < chunk ? nms.ranked.statuses[other] : ChunkStatus{};
  };
  int next = first + warp_id();
  if (next > chunk) return 0;
  Candidate<Geometry> other_box = nms.box_at(next * kWarpSize + lane_id());
  ChunkStatus status = status_of(next);
  const auto inner = candidate.inner_box(nms.overlap);
  while (next <= chunk) {
    __syncwarp();
    tile.put(lane_id(), other_box);
    __syncwarp();
    const int other = next;
    const ChunkStatus known = status;
    next += kWarps;
    other_box = nms.box_at(next * kWarpSize + lane_id());
    status = status_of(next);

    const unsigned wanted = other == chunk ? lanemask_lt() : ~known.suppressed();
    const unsigned boxes = tile.suppressors_of(nms.overlap, candidate, inner, nms.ranked.grouped(),
                                               suppressors.suppressed() ? 0 : wanted);
    if (other == chunk) return boxes;
    suppressors.add({other, boxes}, known, list);
  }
  return 0;
}

// Block-collective. Decides its chunk, against those from `first` on, and returns its keep mask.
template <typename Geometry>
__device__ __forceinline__ unsigned decide_chunk(const RankedNms<Geometry>& nms, int first,
                                                 int chunk) {
  struct alignas(8) Vote {
    unsigned suppressed;
    unsigned waiting;
  };
  __shared__ ChunkStatus earlier[kMaxChunks];
  __shared__ Vote votes[kWarps];
  __shared__ ChunkStatus decision;
  const StatusArray& statuses = nms.ranked.statuses;
  // Outside `suppressors`, which would spill to local memory with it.
  Suppressor list[kMaxChunks / kWarps];
  Suppressors suppressors;
  if (chunk * kWarpSize + lane_id() >= nms.count) suppressors.suppress();
  const unsigned within = find_suppressors(nms, first, chunk, suppressors, list);

  for (ChunkStatus own = {};;) {
    const Vote vote = {ballot(suppressors.suppressed()), ballot(suppressors.waiting())};
    if (lane_id() == 0) votes[warp_id()] = vote;
    __syncthreads();
    if (warp_id() == (chunk - first) % kWarps) {
      Vote all = {};
#pragma unroll
      for (const Vote other : votes)
        all = {all.suppressed | other.suppressed, all.waiting | other.waiting};
      const ChunkStatus found =
          decide_lanes(lane_bit(all.suppressed), lane_bit(all.waiting), within);
      if (lane_id() == 0) {
        decision = found;
        if (found.decided == kFullMask) {
          statuses.finish(chunk, found.kept);
        } else if (found.decided != own.decided) {
          statuses.publish(chunk, found);
        }
      }
    }
    for (int i = first + threadIdx.x; i < chunk; i += kThreads) earlier[i] = statuses[i];
    __syncthreads();
    own = decision;
    if (own.decided == kFullMask) return own.kept;
    if (lane_bit(own.suppressed())) suppressors.suppress();
    suppressors.poll(earlier, list);
  }
}

__device__ __forceinline__ int claim_chunk(const StatusArray& statuses, int max_kept) {
  __shared__ int claim;
  if (threadIdx.x == 0) claim = statuses.claim(max_kept);
  __syncthreads();
  return claim;
}

// A block compacts its own chunk into the result, after a look-back for the count kept before it.
template <typename Geometry>
__global__ void __launch_bounds__(kThreads, kMinBlocksPerSm<Geometry>)
    pairwise_kernel(const __grid_constant__ RankedNms<Geometry> nms) {
  __shared__ int warp_sums[kWarps];
  const StatusArray& statuses = nms.ranked.statuses;
  const int chunk = claim_chunk(statuses, nms.max_output);
  if (chunk >= statuses.chunks()) return;
  const unsigned kept = decide_chunk(nms, 0, chunk);

  int before = 0;
  for (int i = threadIdx.x; i < chunk; i += kThreads) {
    ChunkStatus status = statuses[i];
    while (status.decided != kFullMask) status = statuses[i];
    before += __popc(status.kept);
  }
  before = block_reduce(before, warp_sums, [](int a, int b) { return a + b; });
  if (warp_id() != 0 || before >= nms.max_output) return;
  const int place = before + __popc(kept & lanemask_lt());
  if (lane_bit(kept) && place < nms.max_output) {
    nms.kept_rows[place] = nms.ranked.rows[chunk * kWarpSize + lane_id()];
  }
  const int inclusive = before + __popc(kept);
  if (lane_id() == 0 && (inclusive >= nms.max_output || chunk == statuses.chunks() - 1)) {
    *nms.length = min(inclusive, nms.max_output);
  }
}

// For boxes sorted by group, where a chunk is tested only against those since its first group
// began. Marks the kept boxes in `by_rank`.
template <typename Geometry>
__global__ void __launch_bounds__(kThreads, kMinBlocksPerSm<Geometry>)
    grouped_pairwise_kernel(const __grid_constant__ RankedNms<Geometry> nms, StatusArray by_rank) {
  const int chunk = claim_chunk(nms.ranked.statuses, nms.count);
  const auto hash_at = [&](int place) { return group_sort_key(nms.ranked.groups[place]); };
  int first = 0;
  for (int others = 0; others < chunk; others += kThreads) {
    const int other = min(others + static_cast<int>(threadIdx.x), chunk);
    first += __syncthreads_count(other < chunk &&
                                 hash_at((other + 1) * kWarpSize - 1) < hash_at(chunk * kWarpSize));
  }
  const unsigned kept = decide_chunk(nms, first, chunk);
  if (warp_id() != 0 || !lane_bit(kept)) return;
  by_rank.decide(nms.ranked.rows[chunk * kWarpSize + lane_id()], /*kept=*/true, nms.count);
}

}  // namespace

template <typename Geometry>
void nms_pairwise(const RankedNms<Geometry>& nms, Context& context) {
  const LaunchConfig shape = {ceil_div(nms.count, kWarpSize), 1, kThreads};
  // Sorted by group, there is no early exit.
  const bool stops_early = nms.max_output < nms.count / tuning::kEarlyExitDivisor;
  if (!nms.ranked.groups ||
      !variants::group_sort.choose(nms.count >= tuning::kGroupSortMinCount && !stops_early)) {
    return launch(pairwise_kernel<Geometry>, context, shape, nms);
  }
  RankedNms<Geometry> by_group = nms;
  by_group.ranked = sort_by_group(nms.ranked, nms.count, context);
  launch(grouped_pairwise_kernel<Geometry>, context, shape, by_group, nms.ranked.statuses);
  compact_kept(nms, context);
}

#define OPS_INSTANTIATE(Geometry) template void nms_pairwise(const RankedNms<Geometry>&, Context&);
OPS_FOR_EACH_GEOMETRY(OPS_INSTANTIATE)

}  // namespace detection_ops::cuda
