// A detector's post-processing, in two launches whose shapes do not depend on the scores.
//
// The first filters the scores at memory bandwidth, and compacts those that pass into a candidate
// list. In the second, a block takes an image: it radix-selects the best thousand or so, sorts them
// and suppresses, until it has enough detections. If the list overflowed, that block refills it
// from the scores as it goes.
#include "cuda/boxes/nms_block.cuh"
#include "cuda/boxes/radix_select.cuh"
#include "cuda/common/block.cuh"
#include "cuda/common/division.cuh"
#include "cuda/common/launch.cuh"

namespace detection_ops::cuda {
namespace {

constexpr int kScanThreads = 256;
constexpr int kScanScores = kScanThreads * kLoadsInFlight;

// The order in which an image's scores are scanned, for coalesced loads. A position is a score, or
// without multi_label a row.
struct ScanOrder {
  int positions;
  bool along_rows;
  FastDivmod line;
};

// The candidates at some positions of one image, as a source for RadixSelect.
template <typename Key>
struct PassingScores {
  const MulticlassNms& problem;
  const ScanOrder& order;
  int image;
  Span positions;

  template <typename Visit>
  __device__ __forceinline__ void for_each(const Visit& visit) const {
    if constexpr (sizeof(Key) == sizeof(double)) {
      scan<double>(visit);
    } else if (problem.scores.dtype == DType::kFloat32) {
      scan<float>(visit);
    } else if (problem.scores.dtype == DType::kFloat16) {
      scan<Float16>(visit);
    } else {
      scan<BFloat16>(visit);
    }
  }

 private:
  template <typename S, typename Visit>
  __device__ __forceinline__ void scan(const Visit& visit) const {
    const S* scores = static_cast<const S*>(problem.scores.data) + problem.scores.offset(image);
    if (problem.multi_label) return scan_every_class(scores, visit);
    for (int row = positions.begin + threadIdx.x; row < positions.end; row += blockDim.x) {
      const SortKey<Key> best = best_class(scores, row);
      if (!best.is_last()) visit(best);
    }
  }

  template <typename S, typename Visit>
  __device__ __forceinline__ void scan_every_class(const S* scores, const Visit& visit) const {
    const int64_t line_stride = problem.scores.strides[order.along_rows ? 2 : 1];
    const int64_t stride = problem.scores.strides[order.along_rows ? 1 : 2];
    const auto load = [&](int position) {
      const auto [line, i] = order.line.divmod(position);
      return scores[line * line_stride + i * stride];
    };
    block_for_each_load<S>(positions, load, [&](int position, S score) {
      if (!problem.passes(widen(score))) return;
      const auto [line, i] = order.line.divmod(position);
      visit(sort_key_of(widen(score), order.along_rows ? i * problem.classes + line : position));
    });
  }

  template <typename S>
  __device__ __forceinline__ SortKey<Key> best_class(const S* scores, int row) const {
    auto best = static_cast<Wide<S>>(problem.score_threshold);
    int best_label = -1;
#pragma unroll kLoadsInFlight
    for (int label = 0; label < problem.classes; ++label) {
      const Wide<S> score = widen(scores[problem.scores.offset(0, row, label)]);
      if (score > best) {
        best = score;
        best_label = label;
      }
    }
    return best_label < 0 ? SortKey<Key>::last()
                          : sort_key_of(best, row * problem.classes + best_label);
  }
};

template <typename Key>
struct CandidateLists {
  SortKey<Key>* keys;
  int* passing;  // for each image. Over the capacity, its list has overflowed.
  int capacity;

  __device__ __forceinline__ SortKey<Key>* of(int image) const {
    return keys + int64_t{image} * capacity;
  }
};

// A block aggregates its candidates in shared memory, so that it takes one global atomic.
template <typename Key>
__global__ void __launch_bounds__(kScanThreads)
    filter_kernel(MulticlassNms problem, ScanOrder order, int share, FastDivmod shares,
                  CandidateLists<Key> lists) {
  __shared__ SortKey<Key> found[kScanScores];
  __shared__ int count;
  __shared__ int first_place;
  const FastDivmod::Result task = shares.divmod(blockIdx.x);
  const int image = task.quotient;
  const int first = task.remainder * share;
  if (threadIdx.x == 0) count = 0;
  __syncthreads();
  PassingScores<Key>{problem, order, image, {first, min(first + share, order.positions)}}.for_each(
      [&](SortKey<Key> sort_key) { found[atomicAdd(&count, 1)] = sort_key; });
  __syncthreads();
  if (count == 0) return;
  if (threadIdx.x == 0) first_place = atomicAdd(&lists.passing[image], count);
  __syncthreads();
  for (int i = threadIdx.x; i < min(count, lists.capacity - first_place); i += kScanThreads) {
    lists.of(image)[first_place + i] = found[i];
  }
}

// Seldom needed, and long, so it is kept out of line.
template <typename Key>
__device__ __noinline__ int refill(RadixSelect<Key>& select, const PassingScores<Key>& scores,
                                   const CandidateLists<Key>& lists, RadixSelectStorage& storage) {
  return select.take(scores, lists.capacity, lists.of(scores.image), storage);
}

template <typename T, typename Key>
__global__ void __launch_bounds__(kFullBlock)
    select_and_suppress_kernel(const __grid_constant__ MulticlassNms problem,
                               const __grid_constant__ ScanOrder order,
                               const __grid_constant__ CandidateLists<Key> lists,
                               BlockNms<T> kept) {
  __shared__ union {
    struct {
      RadixSelectStorage storage;
      SortKey<Key> panel[kFullBlock];
    } selecting;
    BlockNmsStorage<T> suppressing;
  } shared;
  auto& [storage, panel] = shared.selecting;
  const int image = blockIdx.x;
  const Overlap<T> overlap = problem.rule.in<T>();
  const int passing = lists.passing[image];

  KeyList<Key> candidates = {lists.of(image), passing <= lists.capacity ? passing : 0};
  RadixSelect<Key> from_scores = {passing};
  RadixSelect<Key> from_candidates = {candidates.size};
  kept.move_to(image);
  for (int left = min(passing, problem.max_candidates); left > 0 && !kept.full();) {
    if (from_candidates.left == 0) {
      candidates.size =
          refill(from_scores, {problem, order, image, {0, order.positions}}, lists, storage);
      from_candidates = {candidates.size};
    }
    const int taken = from_candidates.take(candidates, kFullBlock, panel, storage);
    const uint32_t index = block_bitonic_sort(panel, taken).index;
    const int size = min(taken, left);
    left -= size;

    Candidate<T> candidate = Candidate<T>::absent();
    if (threadIdx.x < size) {
      candidate = {overlap.sanitised(problem.corners<T>(image, index)),
                   static_cast<uint64_t>(problem.group_of(index))};
    }
    kept.process_batch(overlap, candidate, index, threadIdx.x < size, shared.suppressing);
  }

  __syncthreads();
  if (threadIdx.x == 0) problem.found.counts[image] = kept.count();
  for (int place = threadIdx.x; place < problem.max_detections; place += kFullBlock) {
    if (place < kept.count()) {
      problem.write<T>(image, place, kept.index_at(place));
    } else {
      problem.pad(image, place);
    }
  }
}

template <typename T, typename Key>
void detect(const MulticlassNms& problem, Context& context) {
  const int64_t images = problem.images;
  const bool along_rows = problem.scores_run_along_rows();
  const ScanOrder order = {problem.rows * (problem.multi_label ? problem.classes : 1), along_rows,
                           FastDivmod(along_rows ? problem.rows : problem.classes)};
  const int capacity = min(order.positions, tuning::kCandidateCapacity);
  const CandidateLists<Key> lists = {context.allocate<SortKey<Key>>(images * capacity),
                                     allocate_zeros<int>(context, images), capacity};
  const int share = problem.multi_label ? kScanScores : kScanThreads;
  const int shares = ceil_div(order.positions, share);
  launch(filter_kernel<Key>, context, {images * shares, 1, kScanThreads}, problem, order, share,
         FastDivmod(shares), lists);

  const int max_kept = min(problem.max_detections, order.positions);
  launch(select_and_suppress_kernel<T, Key>, context, {images, 1, kFullBlock}, problem, order,
         lists, BlockNms<T>(images, max_kept, !problem.class_agnostic, context));
}

}  // namespace

void solve(const MulticlassNms& problem, Context& context) {
  visit_score_key(problem.scores.dtype, [&](auto key) {
    using Key = decltype(key);
    (problem.in_float64() ? detect<double, Key> : detect<float, Key>)(problem, context);
  });
}

}  // namespace detection_ops::cuda
