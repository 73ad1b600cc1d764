// Greedy NMS through a tree of all the boxes, in one launch.
//
// A block takes a run at a time (see fates.cuh), and gives each box a warp. The warp finds the
// boxes of earlier runs that would drop its own, waits for their fates and publishes its own. Boxes
// that hang on others of their run are settled together at its end, so the longest chain takes one
// wait per run. The latency of the tree's loads bounds it.
#include "cuda/box_tree.cuh"
#include "cuda/launch.cuh"
#include "cuda/nms.cuh"

namespace detection_ops::cuda {
namespace {

// The boxes that would drop a warp's box if they are kept. Each lane can put off one that is not
// settled, so the search seldom has to stop.
class Threats {
 public:
  __device__ __forceinline__ explicit Threats(const Ledger& ledger) : ledger_(ledger) {}

  // These take the whole warp, and return true once a threat is known to be kept.
  __device__ __forceinline__ bool add(bool is_threat, int rank) {
    if (!any_lane(is_threat)) return false;
    if (wait(is_threat)) return true;
    if (is_threat) awaited_ = rank;
    return poll();
  }

  __device__ __forceinline__ bool wait(bool in_this_lane = true) {
    while (any_lane(in_this_lane && awaited_ >= 0)) {
      if (poll()) return true;
    }
    return false;
  }

 private:
  __device__ __forceinline__ bool poll() {
    const Fates fates = awaited_ >= 0 ? ledger_[awaited_ / kWarpSize] : Fates{};
    const unsigned bit = 1U << (awaited_ & (kWarpSize - 1));
    if ((fates.settled & bit) != 0) awaited_ = -1;
    return any_lane((fates.kept & bit) != 0);
  }

  Ledger ledger_;
  int awaited_ = -1;
};

// With the whole warp. Whether a kept box ranked before `rank` drops `candidate`.
template <typename T>
__device__ __forceinline__ bool is_dropped(const Suppression<T>& nms, const BoxTree<T>& tree,
                                           const Candidate<T>& candidate, int rank) {
  Threats threats(nms.ranked.ledger);
  const auto visit = [&](int place) {
    const int rival = tree.ranks[place];
    const bool clashes = (rival < rank) & candidate.clashes(nms.overlap, tree.boxes[place]);
    return threats.add(clashes, rival);
  };
  return tree.search(nms.overlap, candidate, rank, visit) || threats.wait();
}

template <typename T>
__global__ void __launch_bounds__(kSquareBlock) settle_kernel(Suppression<T> nms, BoxTree<T> tree) {
  __shared__ int claim;
  __shared__ bool survivors[kWarpSize];
  __shared__ unsigned droppers[kWarpSize];
  const Ledger& ledger = nms.ranked.ledger;
  while (true) {
    if (threadIdx.x == 0) claim = ledger.claim(nms.max_output);
    __syncthreads();
    const int run = claim;
    if (run >= ledger.runs()) return;

    const int first = run * kWarpSize;
    const Candidate<T> candidate = nms.box_at(first + warp_index());
    const unsigned within =
        lanes_where(lane_index() < warp_index() &&
                    candidate.clashes(nms.overlap, nms.box_at(first + lane_index())));
    const bool survives =
        first + warp_index() < nms.count && !is_dropped(nms, tree, candidate, first);
    if (lane_index() == 0) {
      survivors[warp_index()] = survives;
      droppers[warp_index()] = within;
      // Were all to wait for the run's slowest search, crowded scenes would go a run at a time.
      const unsigned own = 1U << warp_index();
      if (!survives || within == 0) ledger.publish(run, {survives ? own : 0, own});
    }
    __syncthreads();

    if (warp_index() != 0) continue;
    const unsigned kept = settle_warp(survivors[lane_index()], droppers[lane_index()]);
    if (lane_index() == 0) ledger.finish(run, kept);
  }
}

}  // namespace

template <typename T>
void settle_by_tree(const Suppression<T>& nms, Context& context) {
  const int runs = ceil_div(nms.count, kWarpSize);
  launch(settle_kernel<T>, context, {lesser(runs, tuning::kNmsTreeBlocks), 1, kSquareBlock}, nms,
         build_tree(nms.overlap, nms.ranked, nms.count, context));
  list_kept(nms, context);
}

template void settle_by_tree(const Suppression<float>&, Context&);
template void settle_by_tree(const Suppression<double>&, Context&);

}  // namespace detection_ops::cuda
