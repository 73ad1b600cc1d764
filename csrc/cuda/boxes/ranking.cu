#include "cuda/boxes/rank_sort.cuh"
#include "cuda/boxes/ranking.cuh"
#include "cuda/boxes/variants.h"
#include "cuda/common/radix_sort.cuh"

namespace detection_ops::cuda {
namespace {

template <typename Key>
struct ScoreKey {
  View2d scores;

  __device__ Key operator()(int row) const { return score_key<Key>(scores, row); }
};

struct GroupHash {
  const uint64_t* groups;

  __device__ uint32_t operator()(int rank) const { return group_sort_key(groups[rank]); }
};

// Writes a box to its sorted position.
template <typename T, typename Boxes>
struct Scatter {
  Boxes from;
  RankedBoxes<T> to;

  template <typename Key>
  __device__ __forceinline__ void operator()(int place, int row, Key /*key*/) const {
    to.put(place, from[row]);
    to.rows[place] = row;
    to.statuses.clear_for(place);
  }
};

template <typename T>
__global__ void scatter_kernel(const int* sorted_rows, int count, Scatter<T, InputBoxes<T>> put) {
  const int rank = blockIdx.x * blockDim.x + threadIdx.x;
  if (rank < count) put(rank, sorted_rows[rank], 0);
}

template <typename T>
RankedBoxes<T> allocate_ranked(int count, bool grouped, Context& context) {
  return {BoxList<T>::allocate(count, grouped, context), context.allocate<int>(count),
          StatusArray(context.allocate<StatusArray::Word>(StatusArray::words_for(count)), count)};
}

}  // namespace

const int* rows_by_score(const View2d& scores, Context& context) {
  return visit_score_key(scores.dtype, [&](auto key) {
    using Key = decltype(key);
    return sort_by<Key>(ScoreKey<Key>{scores}, scores.rows, 8 * sizeof(key), context).items;
  });
}

template <typename T>
RankedBoxes<T> rank_by_score(const Nms& problem, Context& context) {
  const int count = problem.scores.rows;
  const Scatter<T, InputBoxes<T>> put = {{problem},
                                         allocate_ranked<T>(count, problem.grouped(), context)};
  if (!variants::rank_sort.choose(count <= tuning::kTiledRankSortMaxCount)) {
    launch(scatter_kernel<T>, context, elementwise_config(count),
           rows_by_score(problem.scores, context), count, put);
  } else {
    visit_score_key(problem.scores.dtype, [&](auto key) {
      rank_sort<decltype(key)>(ScoreKey<decltype(key)>{problem.scores}, count, put, context);
    });
  }
  return put.to;
}

template <typename T>
RankedBoxes<T> sort_by_group(const RankedBoxes<T>& ranked, int count, Context& context) {
  const Scatter<T, BoxList<T>> put = {ranked, allocate_ranked<T>(count, true, context)};
  rank_sort<uint32_t>(GroupHash{ranked.groups}, count, put, context);
  return put.to;
}

template RankedBoxes<float> rank_by_score(const Nms&, Context&);
template RankedBoxes<double> rank_by_score(const Nms&, Context&);
template RankedBoxes<float> sort_by_group(const RankedBoxes<float>&, int, Context&);
template RankedBoxes<double> sort_by_group(const RankedBoxes<double>&, int, Context&);

}  // namespace detection_ops::cuda
