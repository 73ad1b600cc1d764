#include "cuda/boxes/rank_sort.cuh"
#include "cuda/boxes/ranking.cuh"
#include "cuda/common/radix_sort.cuh"

namespace detection_ops::cuda {
namespace {

template <typename Key>
struct ScoreKey {
  Table scores;

  __device__ Key operator()(int row) const { return score_key<Key>(scores, row); }
};

struct GroupHash {
  const uint64_t* groups;

  __device__ uint32_t operator()(int rank) const { return regrouping_hash(groups[rank]); }
};

template <typename T>
struct GivenBoxes {
  Nms problem;

  __device__ __forceinline__ Candidate<T> operator[](int row) const {
    return {problem.box<T>(row), problem.grouped() ? group_key(problem.groups, row) : 0};
  }
};

// Puts a box where a sort has placed it.
template <typename T, typename Boxes>
struct Placer {
  Boxes from;
  RankedBoxes<T> to;

  template <typename Key>
  __device__ __forceinline__ void operator()(int place, int row, Key /*key*/) const {
    to.put(place, from[row]);
    to.rows[place] = row;
    to.ledger.clear_for(place);
  }
};

template <typename T>
__global__ void place_kernel(const int* sorted_rows, int count, Placer<T, GivenBoxes<T>> put) {
  const int rank = blockIdx.x * blockDim.x + threadIdx.x;
  if (rank < count) put(rank, sorted_rows[rank], 0);
}

template <typename T>
RankedBoxes<T> allocate_ranked(int count, bool grouped, Context& context) {
  return {BoxList<T>::allocate(count, grouped, context), context.allocate<int>(count),
          Ledger(context.allocate<Ledger::Word>(Ledger::words_for(count)), count)};
}

}  // namespace

const int* rows_by_score(const Table& scores, Context& context) {
  return visit_score_key(scores.dtype, [&](auto key) {
    return sort_by(ScoreKey<decltype(key)>{scores}, scores.rows, 8 * sizeof(key), context).items;
  });
}

template <typename T>
RankedBoxes<T> rank_by_score(const Nms& problem, Context& context) {
  const int count = problem.scores.rows;
  const Placer<T, GivenBoxes<T>> put = {{problem},
                                        allocate_ranked<T>(count, problem.grouped(), context)};
  if (count > tuning::kRankByTilesUpTo) {
    launch(place_kernel<T>, context, a_thread_each(count), rows_by_score(problem.scores, context),
           count, put);
  } else {
    visit_score_key(problem.scores.dtype, [&](auto key) {
      sort_by_counting<decltype(key)>(ScoreKey<decltype(key)>{problem.scores}, count, put, context);
    });
  }
  return put.to;
}

template <typename T>
RankedBoxes<T> regroup(const RankedBoxes<T>& ranked, int count, Context& context) {
  const Placer<T, BoxList<T>> put = {ranked, allocate_ranked<T>(count, true, context)};
  sort_by_counting<uint32_t>(GroupHash{ranked.groups}, count, put, context);
  return put.to;
}

template RankedBoxes<float> rank_by_score(const Nms&, Context&);
template RankedBoxes<double> rank_by_score(const Nms&, Context&);
template RankedBoxes<float> regroup(const RankedBoxes<float>&, int, Context&);
template RankedBoxes<double> regroup(const RankedBoxes<double>&, int, Context&);

}  // namespace detection_ops::cuda
