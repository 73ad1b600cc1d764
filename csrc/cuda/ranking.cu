// The only file that includes CUB, which is slow to compile.
#include <cub/device/device_radix_sort.cuh>

#include "core/order.h"
#include "cuda/launch.cuh"
#include "cuda/ranking.cuh"
#include "cuda/tuning.h"

namespace detection_ops::cuda {
namespace {

constexpr int kWarps = 16;
constexpr int kThreads = kWarps * kWarpSize;

template <typename T>
__device__ __forceinline__ void place(const Nms& problem, int row, int rank,
                                      const RankedBoxes<T>& ranked) {
  ranked.boxes[rank] = {problem.box<T>(row)};
  if (ranked.groups) ranked.groups[rank] = group_key(problem.groups, row);
  ranked.rows[rank] = row;
}

// A box's rank is the number of boxes before it. A block ranks 32 boxes, one per lane, and its
// warps share out the others. Quadratic, but a single launch that fills the GPU.
template <typename T, typename Key>
__global__ void __launch_bounds__(kThreads) count_kernel(Nms problem, RankedBoxes<T> ranked) {
  __shared__ Vec<Key, kWarpSize> others[kWarps];
  __shared__ int counts[kWarps][kWarpSize];
  const int count = problem.scores.rows;
  const auto key_of = [&](int row) {
    return row < count ? score_key<Key>(problem.scores, row) : ~Key{0};
  };
  const int own_first = blockIdx.x * kWarpSize;
  const int row = own_first + lane_index();
  const Key key = key_of(row);

  int before = 0;
  Key next = key_of(threadIdx.x);
  for (int first = warp_index() * kWarpSize; first < count; first += kThreads) {
    others[warp_index()].at[lane_index()] = next;
    next = key_of(first + kThreads + lane_index());
    __syncwarp();
    // Ties count among earlier rows. Those within the block's own rows are added below.
    const Key bound = first < own_first ? key + 1 : key;
#pragma unroll
    for (const Key other : others[warp_index()].at) before += other < bound ? 1 : 0;
    __syncwarp();
  }
  counts[warp_index()][lane_index()] = before;
  __syncthreads();
  if (warp_index() != 0) return;
  int rank = __popc(__match_any_sync(kWholeWarp, key) & lower_lanes());
#pragma unroll
  for (const auto& of_warp : counts) rank += of_warp[lane_index()];
  if (row < count) place(problem, row, rank, ranked);
}

// Keys are stored in 64 bits whatever their width, so that one instance of the sort serves both.
template <typename Key>
__global__ void keys_kernel(Table scores, uint64_t* keys, int* rows) {
  const int row = blockIdx.x * kThreads + threadIdx.x;
  if (row >= scores.rows) return;
  keys[row] = score_key<Key>(scores, row);
  rows[row] = row;
}

template <typename T>
__global__ void place_kernel(Nms problem, const int* sorted_rows, RankedBoxes<T> ranked) {
  const int rank = blockIdx.x * kThreads + threadIdx.x;
  if (rank < problem.scores.rows) place(problem, sorted_rows[rank], rank, ranked);
}

template <typename Key>
const int* radix_sort(const Table& scores, Context& context) {
  const int count = scores.rows;
  cub::DoubleBuffer<uint64_t> keys(context.allocate<uint64_t>(count),
                                   context.allocate<uint64_t>(count));
  cub::DoubleBuffer<int> rows(context.allocate<int>(count), context.allocate<int>(count));
  launch(keys_kernel<Key>, context, {ceil_div(count, kThreads), 1, kThreads}, scores,
         keys.Current(), rows.Current());
  size_t bytes = 0;
  const auto sort = [&](void* scratch) {
    check(cub::DeviceRadixSort::SortPairs(scratch, bytes, keys, rows, count, 0, 8 * sizeof(Key),
                                          stream_of(context)));
  };
  sort(nullptr);  // only sets `bytes`
  sort(context.allocate<char>(static_cast<int64_t>(bytes)));
  return rows.Current();
}

}  // namespace

template <typename T>
RankedBoxes<T> rank_by_score(const Nms& problem, Context& context) {
  const int count = problem.scores.rows;
  const RankedBoxes<T> ranked = {
      BoxList<T>::allocate(count, problem.groups.data != nullptr, context),
      context.allocate<int>(count)};
  visit_score_key(problem.scores, [&](auto key) {
    using Key = decltype(key);
    if (count <= tuning::kRankByCountingUpTo) {
      launch(count_kernel<T, Key>, context, {ceil_div(count, kWarpSize), 1, kThreads}, problem,
             ranked);
    } else {
      launch(place_kernel<T>, context, {ceil_div(count, kThreads), 1, kThreads}, problem,
             radix_sort<Key>(problem.scores, context), ranked);
    }
  });
  return ranked;
}

template RankedBoxes<float> rank_by_score(const Nms&, Context&);
template RankedBoxes<double> rank_by_score(const Nms&, Context&);

}  // namespace detection_ops::cuda
