// A detector's post-processing, in two launches whose shapes do not depend on the scores.
//
// The first reads the scores at the speed of memory, and shortlists those that pass. In the second,
// a block takes an image: it picks the best thousand or so, sorts them and settles them, until it
// has enough detections. Where more pass than a shortlist holds, that block refills it as it goes.
#include "cuda/boxes/nms_block.cuh"
#include "cuda/boxes/radix_select.cuh"
#include "cuda/common/block.cuh"
#include "cuda/common/division.cuh"
#include "cuda/common/launch.cuh"

namespace detection_ops::cuda {
namespace {

constexpr int kScanThreads = 256;
constexpr int kScanScores = kScanThreads * kLoadsInFlight;

// How an image's scores are walked. A position is a score, in the order of memory, or without
// multi_label a row.
struct Walk {
  int positions;
  bool along_rows;
  Divisor line;
};

// The candidates at some positions of one image, as a source for Selection.
template <typename Key>
struct PassingScores {
  const MulticlassNms& problem;
  const Walk& walk;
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
      const Standing<Key> best = best_class(scores, row);
      if (!best.is_last()) visit(best);
    }
  }

  template <typename S, typename Visit>
  __device__ __forceinline__ void scan_every_class(const S* scores, const Visit& visit) const {
    const int64_t line_stride = problem.scores.strides[walk.along_rows ? 2 : 1];
    const int64_t stride = problem.scores.strides[walk.along_rows ? 1 : 2];
    const auto load = [&](int position) {
      const auto [line, i] = walk.line.divide(position);
      return scores[line * line_stride + i * stride];
    };
    for_each_loaded<S>(positions, load, [&](int position, S score) {
      if (!problem.passes(widen(score))) return;
      const auto [line, i] = walk.line.divide(position);
      visit(standing_of(widen(score), walk.along_rows ? i * problem.classes + line : position));
    });
  }

  template <typename S>
  __device__ __forceinline__ Standing<Key> best_class(const S* scores, int row) const {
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
    return best_label < 0 ? Standing<Key>::last()
                          : standing_of(best, row * problem.classes + best_label);
  }
};

template <typename Key>
struct Shortlists {
  Standing<Key>* standings;
  int* passing;  // for each image. Its shortlist is whole only if this is within the capacity.
  int capacity;

  __device__ __forceinline__ Standing<Key>* of(int image) const {
    return standings + int64_t{image} * capacity;
  }
};

// A block gathers its finds in shared memory, so that it takes one turn at the image's counter.
template <typename Key>
__global__ void __launch_bounds__(kScanThreads)
    shortlist_kernel(MulticlassNms problem, Walk walk, int share, Divisor shares,
                     Shortlists<Key> lists) {
  __shared__ Standing<Key> found[kScanScores];
  __shared__ int count;
  __shared__ int first_place;
  const Divisor::Result task = shares.divide(blockIdx.x);
  const int image = task.quotient;
  const int first = task.remainder * share;
  if (threadIdx.x == 0) count = 0;
  __syncthreads();
  PassingScores<Key>{problem, walk, image, {first, lesser(first + share, walk.positions)}}.for_each(
      [&](Standing<Key> standing) { found[atomicAdd(&count, 1)] = standing; });
  __syncthreads();
  if (count == 0) return;
  if (threadIdx.x == 0) first_place = atomicAdd(&lists.passing[image], count);
  __syncthreads();
  for (int i = threadIdx.x; i < lesser(count, lists.capacity - first_place); i += kScanThreads) {
    lists.of(image)[first_place + i] = found[i];
  }
}

// Seldom needed, and long, so it is kept out of line.
template <typename Key>
__device__ __noinline__ int refill(Selection<Key>& selection, const PassingScores<Key>& scores,
                                   const Shortlists<Key>& lists, SelectionSpace& space) {
  return selection.take(scores, lists.capacity, lists.of(scores.image), space);
}

template <typename T, typename Key>
__global__ void __launch_bounds__(kSquareBlock)
    detect_kernel(const __grid_constant__ MulticlassNms problem, const __grid_constant__ Walk walk,
                  const __grid_constant__ Shortlists<Key> lists, KeptBoxes<T> kept) {
  __shared__ union {
    struct {
      SelectionSpace space;
      Standing<Key> panel[kSquareBlock];
    } selecting;
    SettlingSpace<T> settling;
  } shared;
  auto& [space, panel] = shared.selecting;
  const int image = blockIdx.x;
  const Overlap<T> overlap = problem.rule.in<T>();
  const int passing = lists.passing[image];

  StandingList<Key> shortlist = {lists.of(image), passing <= lists.capacity ? passing : 0};
  Selection<Key> from_scores = {passing};
  Selection<Key> from_shortlist = {shortlist.size};
  kept.move_to(image);
  for (int left = lesser(passing, problem.max_candidates); left > 0 && !kept.full();) {
    if (from_shortlist.left == 0) {
      shortlist.size =
          refill(from_scores, {problem, walk, image, {0, walk.positions}}, lists, space);
      from_shortlist = {shortlist.size};
    }
    const int taken = from_shortlist.take(shortlist, kSquareBlock, panel, space);
    const uint32_t index = sorted_over_block(panel, taken).index;
    const int size = lesser(taken, left);
    left -= size;

    Candidate<T> candidate = Candidate<T>::absent();
    if (threadIdx.x < size) {
      candidate = {overlap.sanitised(problem.corners<T>(image, index)),
                   static_cast<uint64_t>(problem.group_of(index))};
    }
    kept.settle(overlap, candidate, index, threadIdx.x < size, shared.settling);
  }

  __syncthreads();
  if (threadIdx.x == 0) problem.found.counts[image] = kept.count();
  for (int place = threadIdx.x; place < problem.max_detections; place += kSquareBlock) {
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
  const Walk walk = {problem.rows * (problem.multi_label ? problem.classes : 1), along_rows,
                     Divisor(along_rows ? problem.rows : problem.classes)};
  const int capacity = lesser(walk.positions, tuning::kShortlist);
  const Shortlists<Key> lists = {context.allocate<Standing<Key>>(images * capacity),
                                 allocate_zeros<int>(context, images), capacity};
  const int share = problem.multi_label ? kScanScores : kScanThreads;
  const int shares = ceil_div(walk.positions, share);
  launch(shortlist_kernel<Key>, context, {images * shares, 1, kScanThreads}, problem, walk, share,
         Divisor(shares), lists);

  const int most_kept = lesser(problem.max_detections, walk.positions);
  launch(detect_kernel<T, Key>, context, {images, 1, kSquareBlock}, problem, walk, lists,
         KeptBoxes<T>(images, most_kept, !problem.class_agnostic, context));
}

}  // namespace

void solve(const MulticlassNms& problem, Context& context) {
  visit_score_key(problem.scores.dtype, [&](auto key) {
    using Key = decltype(key);
    (problem.in_float64() ? detect<double, Key> : detect<float, Key>)(problem, context);
  });
}

}  // namespace detection_ops::cuda
