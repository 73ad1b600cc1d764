// Soft-NMS. Each choice depends on the one before, so a block takes a whole group, and the latency
// of a choice bounds it: one pass that lowers the scores, and one barrier to find the best.
#include "cuda/boxes/ranking.cuh"
#include "cuda/common/block.cuh"
#include "cuda/common/radix_sort.cuh"
#include "cuda/common/result_length.cuh"

namespace detection_ops::cuda {
namespace {

constexpr int kOutOfPlay = -1;  // as a score

struct GroupKey {
  Table groups;

  __device__ uint64_t operator()(int row) const { return group_key(groups, row); }
};

// Boxes are known by their place in `by_group`, whose pointers are null if there is one group.
template <typename T>
struct Contest {
  KeyedItems by_group;
  StoredBox<T>* boxes;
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
    for (int step = 1 << last_bit(count); step > 0; step /= 2) {
      if (step < count - last && keys[last + step] == keys[place]) last += step;
    }
    return {place, last + 1};
  }
};

// The host does not know where groups start, so there is a block for each place, and most leave.
template <typename T>
__global__ void __launch_bounds__(kSquareBlock) choose_kernel(SoftNms problem, Contest<T> contest) {
  using Best = Standing<KeyOf<T>>;
  __shared__ Best warp_bests[2][kWarpSize];  // used in turn, which saves a barrier
  const Span group = contest.group_from(blockIdx.x, problem.boxes.rows);
  if (group.empty()) return;
  const Decay<T> decay = problem.decay<T>();

  // A thread writes only the scores of its own places.
  Best best = Best::last();
  const auto set_score = [&](int place, T score) {
    contest.scores[place] = score;
    if (decay.in_play(score)) best = lesser(best, standing_of(score, place));
  };
  for (int place = group.begin + threadIdx.x; place < group.end; place += blockDim.x) {
    const int row = contest.row_at(place);
    contest.boxes[place] = {problem.box<T>(row)};
    contest.final_scores[row] = kOutOfPlay;
    set_score(place, problem.scores.at<T>(row));
  }

  for (int taken = 0; taken < problem.max_output; ++taken) {
    const Best winner =
        over_block(best, warp_bests[taken % 2], [](Best a, Best b) { return lesser(a, b); });
    if (winner.is_last()) break;
    const StoredBox<T> chosen = contest.boxes[winner.index];
    best = Best::last();
#pragma unroll 2
    for (int place = group.begin + threadIdx.x; place < group.end; place += blockDim.x) {
      const T score = contest.scores[place];
      const StoredBox<T> own = contest.boxes[place];
      if (place == winner.index) {
        contest.final_scores[contest.row_at(place)] = score;
        set_score(place, kOutOfPlay);
      } else if (decay.in_play(score)) {
        set_score(place, decay.lowered(score, own.box, chosen.box));
      }
    }
  }
}

// The chosen rows come first. The thread of the last one knows their number.
template <typename T>
__global__ void list_kernel(SoftNms problem, const int* rows, const T* final_scores, int* length) {
  const int place = blockIdx.x * blockDim.x + threadIdx.x;
  const auto chosen = [&](int at) {
    return at < problem.max_output && final_scores[rows[at]] != kOutOfPlay;
  };
  if (chosen(place)) {
    problem.write(place, rows[place], final_scores[rows[place]]);
    if (!chosen(place + 1)) *length = place + 1;
  } else if (place == 0) {
    *length = 0;
  }
}

template <typename T>
void choose(const SoftNms& problem, int* length, Context& context) {
  const int count = problem.boxes.rows;
  const bool grouped = problem.grouped();
  const Contest<T> contest = {
      grouped ? sort_by(GroupKey{problem.groups}, count, 64, context) : KeyedItems{},
      context.allocate<StoredBox<T>>(count), context.allocate<T>(count),
      context.allocate<T>(count)};
  const int most_threads = grouped ? tuning::kSoftNmsGroupThreads : kSquareBlock;
  int threads = kWarpSize;
  while (threads < lesser(count, most_threads)) threads *= 2;
  launch(choose_kernel<T>, context, {grouped ? count : 1, 1, threads}, problem, contest);
  launch(list_kernel<T>, context, a_thread_each(problem.max_output), problem,
         rows_by_score(table_over(contest.final_scores, count), context), contest.final_scores,
         length);
}

}  // namespace

int solve(const SoftNms& problem, Context& context) {
  ResultLength length("soft_nms", context);
  const auto run = problem.decays_in_float64() ? choose<double> : choose<float>;
  run(problem, length.address(), context);
  return length.wait();
}

}  // namespace detection_ops::cuda
