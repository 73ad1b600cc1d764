// Greedy NMS by testing every pair.
//
// A block takes one run (see fates.cuh), with a lane of every warp for each of its boxes. The warps
// share out the earlier runs and note the threats in them: the boxes that would drop a box if they
// are kept. The block then goes round, reading the fates of those and publishing its own, until all
// its boxes are settled. Small calls are bound by the depth of that chain, large ones by the tests.
#include "cuda/boxes/nms.cuh"
#include "cuda/common/block.cuh"
#include "cuda/common/launch.cuh"

namespace detection_ops::cuda {
namespace {

constexpr int kWarps = tuning::kNmsPairWarps;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kMostRuns = tuning::kNmsPairsUpTo / kWarpSize;

// Some boxes of an earlier run.
struct alignas(8) Threat {
  int run;
  unsigned boxes;
};

// What a thread knows of the threats to its lane's box. The unsettled ones are kept in a `list`.
class Threats {
 public:
  __device__ __forceinline__ bool dropped() const { return dropped_; }
  __device__ __forceinline__ bool waiting() const { return count_ > 0; }

  __device__ __forceinline__ void add(Threat threat, Fates fates, Threat* list) {
    dropped_ |= (threat.boxes & fates.kept) != 0;
    threat.boxes &= ~fates.settled;
    if (threat.boxes != 0 && !dropped_) list[count_++] = threat;
  }

  __device__ __forceinline__ void review(const Fates* fates, Threat* list) {
    const int before = count_;
    count_ = 0;
    for (int i = 0; i < before && !dropped_; ++i) add(list[i], fates[list[i].run], list);
  }

  __device__ __forceinline__ void drop() { dropped_ = true; }

 private:
  int count_ = 0;
  bool dropped_ = false;
};

// With the whole warp. Settles the boxes that nothing unsettled could drop. `within` has the lower
// lanes that would drop this one.
__device__ __forceinline__ Fates settle_some(bool dropped, bool waiting, unsigned within) {
  // Kept for sure, and maybe kept. Each bound tightens the other.
  unsigned surely = 0;
  unsigned maybe = lanes_where(!dropped);
  while (true) {
    const unsigned next = lanes_where(!dropped && !waiting && (within & maybe) == 0);
    if (next == surely) return {surely, surely | ~maybe};
    surely = next;
    maybe = lanes_where(!dropped && (within & surely) == 0);
  }
}

// With the whole block. Finds the threats to its run among runs from `first` on. In the warp that
// judges, returns the lower lanes that would drop each.
template <typename T>
__device__ __forceinline__ unsigned find_threats(const Suppression<T>& nms, int first, int run,
                                                 Threats& threats, Threat* list) {
  __shared__ Rivals<T> rivals_of_warps[kWarps];
  Rivals<T>& rivals = rivals_of_warps[warp_index()];
  const Candidate<T> candidate = nms.box_at(run * kWarpSize + lane_index());
  const auto fates_of = [&](int other) { return other < run ? nms.ranked.ledger[other] : Fates{}; };
  int next = first + warp_index();
  if (next > run) return 0;
  Candidate<T> rival = nms.box_at(next * kWarpSize + lane_index());
  Fates fates = fates_of(next);
  const Box<T> core = nms.overlap.core_of(candidate.box);
  while (next <= run) {
    __syncwarp();
    rivals.put(lane_index(), rival);
    __syncwarp();
    const int other = next;
    const Fates known = fates;
    next += kWarps;
    rival = nms.box_at(next * kWarpSize + lane_index());
    fates = fates_of(next);

    const unsigned wanted = other == run ? lower_lanes() : ~known.dropped();
    const unsigned boxes = rivals.dropping(nms.overlap, candidate, core, nms.ranked.grouped(),
                                           threats.dropped() ? 0 : wanted);
    if (other == run) return boxes;
    threats.add({other, boxes}, known, list);
  }
  return 0;
}

// With the whole block. Settles its run, against runs from `first` on, and returns the lanes kept.
template <typename T>
__device__ __forceinline__ unsigned settle_run(const Suppression<T>& nms, int first, int run) {
  struct alignas(8) Vote {
    unsigned dropped;
    unsigned waiting;
  };
  __shared__ Fates earlier[kMostRuns];
  __shared__ Vote votes[kWarps];
  __shared__ Fates verdict;
  const Ledger& ledger = nms.ranked.ledger;
  // Apart from `threats`, which would follow it into local memory.
  Threat list[kMostRuns / kWarps];
  Threats threats;
  if (run * kWarpSize + lane_index() >= nms.count) threats.drop();
  const unsigned within = find_threats(nms, first, run, threats, list);

  for (Fates own = {};;) {
    const Vote vote = {lanes_where(threats.dropped()), lanes_where(threats.waiting())};
    if (lane_index() == 0) votes[warp_index()] = vote;
    __syncthreads();
    if (warp_index() == (run - first) % kWarps) {
      Vote all = {};
#pragma unroll
      for (const Vote other : votes)
        all = {all.dropped | other.dropped, all.waiting | other.waiting};
      const Fates found = settle_some(has_lane(all.dropped), has_lane(all.waiting), within);
      if (lane_index() == 0) {
        verdict = found;
        if (found.settled == kWholeWarp) {
          ledger.finish(run, found.kept);
        } else if (found.settled != own.settled) {
          ledger.publish(run, found);
        }
      }
    }
    for (int i = first + threadIdx.x; i < run; i += kThreads) earlier[i] = ledger[i];
    __syncthreads();
    own = verdict;
    if (own.settled == kWholeWarp) return own.kept;
    if (has_lane(own.dropped())) threats.drop();
    threats.review(earlier, list);
  }
}

__device__ __forceinline__ int claim_run(const Ledger& ledger, int enough) {
  __shared__ int claim;
  if (threadIdx.x == 0) claim = ledger.claim(enough);
  __syncthreads();
  return claim;
}

// A block writes its own share of the result, once it knows how many are kept before.
template <typename T>
__global__ void __launch_bounds__(kThreads, tuning::kNmsPairResidentBlocks)
    settle_kernel(const __grid_constant__ Suppression<T> nms) {
  __shared__ int warp_sums[kWarps];
  const Ledger& ledger = nms.ranked.ledger;
  const int run = claim_run(ledger, nms.max_output);
  if (run >= ledger.runs()) return;
  const unsigned kept = settle_run(nms, 0, run);

  int before = 0;
  for (int i = threadIdx.x; i < run; i += kThreads) {
    Fates fates = ledger[i];
    while (fates.settled != kWholeWarp) fates = ledger[i];
    before += __popc(fates.kept);
  }
  before = over_block(before, warp_sums, [](int a, int b) { return a + b; });
  if (warp_index() != 0 || before >= nms.max_output) return;
  const int place = before + __popc(kept & lower_lanes());
  if (has_lane(kept) && place < nms.max_output) {
    nms.kept_rows[place] = nms.ranked.rows[run * kWarpSize + lane_index()];
  }
  const int through = before + __popc(kept);
  if (lane_index() == 0 && (through >= nms.max_output || run == ledger.runs() - 1)) {
    *nms.length = lesser(through, nms.max_output);
  }
}

// For regrouped boxes, where a run meets only those since its first group began. Marks the kept
// boxes in `by_rank`.
template <typename T>
__global__ void __launch_bounds__(kThreads, tuning::kNmsPairResidentBlocks)
    settle_groups_kernel(const __grid_constant__ Suppression<T> nms, Ledger by_rank) {
  const int run = claim_run(nms.ranked.ledger, nms.count);
  const auto hash_at = [&](int place) { return regrouping_hash(nms.ranked.groups[place]); };
  int first = 0;
  for (int others = 0; others < run; others += kThreads) {
    const int other = lesser(others + static_cast<int>(threadIdx.x), run);
    first += __syncthreads_count(other < run &&
                                 hash_at((other + 1) * kWarpSize - 1) < hash_at(run * kWarpSize));
  }
  const unsigned kept = settle_run(nms, first, run);
  if (warp_index() != 0 || !has_lane(kept)) return;
  by_rank.settle(nms.ranked.rows[run * kWarpSize + lane_index()], /*kept=*/true, nms.count);
}

}  // namespace

template <typename T>
void settle_by_pairs(const Suppression<T>& nms, Context& context) {
  const LaunchShape shape = {ceil_div(nms.count, kWarpSize), 1, kThreads};
  // Group by group, there is no stopping early.
  const bool stops_early = nms.max_output < nms.count / tuning::kNmsEarlyShare;
  if (!nms.ranked.groups || nms.count < tuning::kNmsRegroupFrom || stops_early) {
    return launch(settle_kernel<T>, context, shape, nms);
  }
  Suppression<T> regrouped = nms;
  regrouped.ranked = regroup(nms.ranked, nms.count, context);
  launch(settle_groups_kernel<T>, context, shape, regrouped, nms.ranked.ledger);
  list_kept(nms, context);
}

template void settle_by_pairs(const Suppression<float>&, Context&);
template void settle_by_pairs(const Suppression<double>&, Context&);

}  // namespace detection_ops::cuda
