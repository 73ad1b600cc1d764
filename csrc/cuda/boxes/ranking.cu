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
template <typename Geometry, typename Boxes>
struct Scatter {
  Boxes from;
  RankedBoxes<Geometry> to;

  template <typename Key>
  __device__ __forceinline__ void operator()(int place, int row, Key /*key*/) const {
    to.put(place, from.whole(row));
    to.rows[place] = row;
    to.statuses.clear_for(place);
  }
};

template <typename Geometry>
__global__ void scatter_kernel(const int* sorted_rows, int count,
                               Scatter<Geometry, InputBoxes<Geometry>> put) {
  const int rank = blockIdx.x * blockDim.x + threadIdx.x;
  if (rank < count) put(rank, sorted_rows[rank], 0);
}

template <typename Geometry>
RankedBoxes<Geometry> allocate_ranked(int count, bool grouped, Context& context) {
  return {BoxList<Geometry>::allocate(count, grouped, context), context.allocate<int>(count),
          StatusArray(context.allocate<StatusArray::Word>(StatusArray::words_for(count)), count)};
}

}  // namespace

const int* rows_by_score(const View2d& scores, Context& context) {
  return visit_score_key(scores.dtype, [&](auto key) {
    using Key = decltype(key);
    return sort_by<Key>(ScoreKey<Key>{scores}, scores.rows, 8 * sizeof(key), context).items;
  });
}

template <typename Geometry>
RankedBoxes<Geometry> rank_by_score(const Nms& problem, Context& context) {
  const int count = problem.scores.rows;
  const Scatter<Geometry, InputBoxes<Geometry>> put = {
      {problem}, allocate_ranked<Geometry>(count, problem.grouped(), context)};
  if (!variants::rank_sort.choose(count <= tuning::kTiledRankSortMaxCount)) {
    launch(scatter_kernel<Geometry>, context, elementwise_config(count),
           rows_by_score(problem.scores, context), count, put);
  } else {
    visit_score_key(problem.scores.dtype, [&](auto key) {
      rank_sort<decltype(key)>(ScoreKey<decltype(key)>{problem.scores}, count, put, context);
    });
  }
  return put.to;
}

template <typename Geometry>
RankedBoxes<Geometry> sort_by_group(const RankedBoxes<Geometry>& ranked, int count,
                                    Context& context) {
  const Scatter<Geometry, BoxList<Geometry>> put = {
      ranked, allocate_ranked<Geometry>(count, true, context)};
  rank_sort<uint32_t>(GroupHash{ranked.groups}, count, put, context);
  return put.to;
}

#define OPS_INSTANTIATE(Geometry)                                     \
  template RankedBoxes<Geometry> rank_by_score(const Nms&, Context&); \
  template RankedBoxes<Geometry> sort_by_group(const RankedBoxes<Geometry>&, int, Context&);
OPS_FOR_EACH_GEOMETRY(OPS_INSTANTIATE)

}  // namespace detection_ops::cuda
