// Soft-NMS. Selection is sequential, so a block takes a whole group. Bound by the latency of one
// step: a pass that decays the scores, and a block-wide argmax.
#include "cuda/boxes/ranking.cuh"
#include "cuda/common/block.cuh"
#include "cuda/common/radix_sort.cuh"
#include "cuda/common/result_length.cuh"

namespace detection_ops::cuda {
namespace {

constexpr int kInactive = -1;  // as a score

struct GroupKey {
  View2d groups;

  __device__ uint64_t operator()(int row) const { return group_key(groups, row); }
};

// Boxes are known by their place in `by_group`, whose pointers are null if there is one group.
template <typename Geometry>
struct SoftNmsState {
  using T = typename Geometry::Scalar;
  using Stored = AlignedShape<typename Geometry::Shape>;

  KeyedItems<uint64_t> by_group;
  Stored* boxes;
  T* scores;
  T* final_scores;  // by row

  __device__ __forceinline__ int row_at(int place) const {
    return by_group.items ? by_group.items[place] : place;
  }

  // The group that starts at `place`. Empty if none does.
  __device__ __forceinline__ Span group_from(int place, int count) const {
    const uint64_t* keys = by_group.keys;
    if (keys == nullptr) return {0, count};
    if (place > 0 && keys[place - 1] == keys[place]) return {};
    int last = place;
    for (int step = 1 << highest_bit(count); step > 0; step /= 2) {
      if (step < count - last && keys[last + step] == keys[place]) last += step;
    }
    return {place, last + 1};
  }
};

// The host does not know where groups start, so there is a block for each box, and most exit.
template <typename Geometry>
__global__ void __launch_bounds__(kFullBlock)
    soft_nms_kernel(SoftNms problem, SoftNmsState<Geometry> state) {
  using T = typename Geometry::Scalar;
  using Best = SortKey<KeyOf<T>>;
  __shared__ Best warp_bests[2][kWarpSize];  // double-buffered, which saves a barrier
  const Span group = state.group_from(blockIdx.x, problem.boxes.rows);
  if (group.empty()) return;
  const Decay<Geometry> decay = problem.decay<Geometry>();

  // A thread writes only the scores of its own places.
  Best best = Best::last();
  const auto set_score = [&](int place, T score) {
    state.scores[place] = score;
    if (decay.is_active(score)) best = min(best, sort_key_of(score, place));
  };
  for (int place = group.begin + threadIdx.x; place < group.end; place += blockDim.x) {
    const int row = state.row_at(place);
    state.boxes[place] = {problem.box(decay.overlap, row)};
    state.final_scores[row] = kInactive;
    set_score(place, problem.scores.at<T>(row));
  }

  for (int taken = 0; taken < problem.max_output; ++taken) {
    const Best winner =
        block_reduce(best, warp_bests[taken % 2], [](Best a, Best b) { return min(a, b); });
    if (winner.is_last()) break;
    const auto chosen = state.boxes[winner.index];
    best = Best::last();
#pragma unroll 2
    for (int place = group.begin + threadIdx.x; place < group.end; place += blockDim.x) {
      const T score = state.scores[place];
      const auto own = state.boxes[place];
      if (place == winner.index) {
        state.final_scores[state.row_at(place)] = score;
        set_score(place, kInactive);
      } else if (decay.is_active(score)) {
        set_score(place, decay.decayed(score, own.box, chosen.box));
      }
    }
  }
}

// The chosen rows come first. The thread of the last one knows their number.
template <typename T>
__global__ void compact_kernel(SoftNms problem, const int* rows, const T* final_scores,
                               int* length) {
  const int place = blockIdx.x * blockDim.x + threadIdx.x;
  const auto chosen = [&](int at) {
    return at < problem.max_output && final_scores[rows[at]] != kInactive;
  };
  if (chosen(place)) {
    problem.write(place, rows[place], final_scores[rows[place]]);
    if (!chosen(place + 1)) *length = place + 1;
  } else if (place == 0) {
    *length = 0;
  }
}

template <typename Geometry>
void choose(const SoftNms& problem, int* length, Context& context) {
  using T = typename Geometry::Scalar;
  const int count = problem.boxes.rows;
  const bool grouped = problem.grouped();
  const SoftNmsState<Geometry> state = {
      grouped ? sort_by<uint64_t>(GroupKey{problem.groups}, count, 64, context)
              : KeyedItems<uint64_t>{},
      context.allocate<AlignedShape<typename Geometry::Shape>>(count), context.allocate<T>(count),
      context.allocate<T>(count)};
  const int max_threads = grouped ? tuning::kSoftNmsGroupThreads : kFullBlock;
  int threads = kWarpSize;
  while (threads < min(count, max_threads)) threads *= 2;
  launch(soft_nms_kernel<Geometry>, context, {grouped ? count : 1, 1, threads}, problem, state);
  launch(compact_kernel<T>, context, elementwise_config(problem.max_output), problem,
         rows_by_score(vector_view(state.final_scores, count), context), state.final_scores,
         length);
}

}  // namespace

int solve(const SoftNms& problem, Context& context) {
  ResultLength length("soft_nms", context);
  visit_geometry(problem.format, problem.decays_in_float64(), [&](auto geometry) {
    choose<decltype(geometry)>(problem, length.address(), context);
  });
  return length.wait();
}

}  // namespace detection_ops::cuda
