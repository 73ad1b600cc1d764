// Greedy NMS in linear memory.
//
// Ranked boxes are taken a panel at a time. The whole GPU tests the panel's candidates against the
// boxes kept so far, and against each other into a bit matrix. One block then walks that matrix to
// settle the panel. Small calls are bound by launches, and large ones by the pairwise tests.
#include "cuda/launch.cuh"
#include "cuda/ranking.cuh"
#include "cuda/tuning.h"

namespace detection_ops::cuda {
namespace {

constexpr int kPanel = tuning::kNmsPanel;
constexpr int kPanelWords = kPanel / kWarpSize;
constexpr int kTestThreads = 256;
constexpr int kSettleThreads = kWarpSize * kWarpSize;

// The first panel reads only what it has written, so this needs no clearing.
struct Progress {
  // Bit b of [w][i]: candidate 32 * w + b is ranked before candidate i and would drop it.
  unsigned overlaps[kPanelWords][kPanel];
  bool dropped[kPanel];  // by a box kept from an earlier panel
  int kept;
};

template <typename T>
struct Suppression {
  RankedBoxes<T> ranked;
  BoxList<T> kept;  // null if there is only one panel
  Progress* progress;
  Overlap<T> overlap;
  int max_output;
  int64_t* kept_rows;

  __device__ __forceinline__ int kept_before(Span panel) const {
    return panel.begin == 0 ? 0 : progress->kept;
  }
};

template <typename T>
struct Candidate {
  Box<T> box;
  uint64_t group;
};

// 32 boxes that a block holds in shared memory, to test its candidates against.
template <typename T>
struct Rivals {
  StoredBox<T> boxes[kWarpSize];
  uint64_t groups[kWarpSize];

  // With the whole block. Takes the boxes from `first` on, and pads past `end`.
  __device__ __forceinline__ void load(const BoxList<T>& list, int first, int end) {
    if (warp_index() == 0) {
      const int i = first + lane_index();
      boxes[lane_index()] = i < end ? list.boxes[i] : StoredBox<T>{Overlap<T>::nowhere()};
      groups[lane_index()] = i < end && list.groups ? list.groups[i] : 0;
    }
    __syncthreads();
  }

  // With the whole warp. Bit i says whether box i would drop `candidate`, for the bits in `wanted`.
  __device__ __forceinline__ unsigned dropping(const Overlap<T>& overlap,
                                               const Candidate<T>& candidate, bool grouped,
                                               unsigned wanted) const {
    // Few pairs can matter. Cheap tests, which all lanes run, find those first.
    unsigned near = wanted;
    if (grouped) {
#pragma unroll
      for (int i = 0; i < kWarpSize; ++i) {
        if (groups[i] != candidate.group) near &= ~(1U << i);
      }
    }
    if (__any_sync(kWholeWarp, __popc(near) > tuning::kNmsFewRivals)) {
#pragma unroll
      for (int i = 0; i < kWarpSize; ++i) {
        const StoredBox<T> rival = boxes[i];
        if (!overlap.intersect(rival.box, candidate.box)) near &= ~(1U << i);
      }
    }
    const T area = overlap.area(candidate.box);
    unsigned found = 0;
    for (; near != 0; near &= near - 1) {
      const int i = first_bit(near);
      const StoredBox<T> rival = boxes[i];
      if (overlap.exceeded(rival.box, overlap.area(rival.box), candidate.box, area)) {
        found |= 1U << i;
      }
    }
    return found;
  }
};

// A thread per candidate. The first `words` rows of blocks take 32 boxes of the panel each, and the
// others share the kept boxes.
template <typename T>
__global__ void __launch_bounds__(kTestThreads)
    test_kernel(Suppression<T> nms, Span panel, int words) {
  __shared__ Rivals<T> rivals;
  const int slice = blockIdx.y;
  if (slice < words && (blockIdx.x + 1) * kTestThreads <= slice * kWarpSize) return;
  const int index = blockIdx.x * kTestThreads + threadIdx.x;
  const int rank = lesser(panel.begin + index, panel.end - 1);
  const bool grouped = nms.ranked.groups != nullptr;
  const Candidate<T> candidate = {nms.ranked.boxes[rank].box,
                                  grouped ? nms.ranked.groups[rank] : 0};
  const int kept = nms.kept_before(panel);
  if (kept >= nms.max_output) return;

  if (slice < words) {
    rivals.load(nms.ranked, panel.begin + slice * kWarpSize, panel.end);
    const int own_word = index / kWarpSize;
    if (own_word < slice) return;
    const unsigned earlier = own_word == slice ? lower_lanes() : kWholeWarp;
    nms.progress->overlaps[slice][index] =
        rivals.dropping(nms.overlap, candidate, grouped, earlier);
    return;
  }
  const int stride = (gridDim.y - words) * kWarpSize;
  bool dropped = false;
  for (int first = (slice - words) * kWarpSize; first < kept; first += stride) {
    rivals.load(nms.kept, first, kept);
    dropped |= rivals.dropping(nms.overlap, candidate, grouped, dropped ? 0 : kWholeWarp) != 0;
    __syncthreads();
  }
  if (dropped) nms.progress->dropped[index] = true;
}

// The lanes that greedy NMS keeps, given the lower lanes that would drop each. After n rounds the
// first n lanes are right, and the only fixed point is the greedy one. A few rounds are usual.
__device__ __forceinline__ unsigned settle_warp(bool alive, unsigned lower_droppers) {
  unsigned kept = lanes_where(alive);
  while (true) {
    const unsigned next = lanes_where(alive && (lower_droppers & kept) == 0);
    if (next == kept) return kept;
    kept = next;
  }
}

// One block, a thread per candidate. Each warp settles itself against what the warps before it keep
// so far, until none changes. After n rounds the first n warps are right. A few are usual.
template <typename T>
__global__ void __launch_bounds__(kSettleThreads) settle_kernel(Suppression<T> nms, Span panel) {
  __shared__ unsigned kept_words[kPanelWords];
  __shared__ Vec<unsigned, kWarpSize> guesses[2];
  Progress& progress = *nms.progress;
  int kept = nms.kept_before(panel);
  if (kept >= nms.max_output) return;

  for (int first = 0; first < panel.size(); first += kSettleThreads) {
    const int candidate = first + threadIdx.x;
    const int first_word = first / kWarpSize;
    const bool present = candidate < panel.size();
    unsigned earlier[kWarpSize];
#pragma unroll
    for (int warp = 0; warp < kWarpSize; ++warp) {
      earlier[warp] =
          present && warp < warp_index() ? progress.overlaps[first_word + warp][candidate] : 0;
    }
    const unsigned within = present ? progress.overlaps[first_word + warp_index()][candidate] : 0;
    bool open = present && (panel.begin == 0 || !progress.dropped[candidate]);
    progress.dropped[candidate] = false;
#pragma unroll 16
    for (int word = 0; word < first_word; ++word) {
      if (present) open &= (progress.overlaps[word][candidate] & kept_words[word]) == 0;
    }

    unsigned own = settle_warp(open, within);
    unsigned published = ~own;
    for (int round = 0;; ++round) {
      auto& guess = guesses[round % 2];
      if (lane_index() == 0) guess.at[warp_index()] = own;
      if (!__syncthreads_or(own != published)) break;
      published = own;
      unsigned droppers = 0;
#pragma unroll
      for (int warp = 0; warp < kWarpSize; ++warp) droppers |= earlier[warp] & guess.at[warp];
      own = settle_warp(open && droppers == 0, within);
    }

    if (lane_index() == 0) kept_words[first_word + warp_index()] = own;
    __syncthreads();
    const int through_warp = sum_through_lane(__popc(kept_words[first_word + lane_index()]));
    const int place =
        kept + __shfl_sync(kWholeWarp, through_warp, warp_index()) - __popc(own & ~lower_lanes());
    kept += __shfl_sync(kWholeWarp, through_warp, kWarpSize - 1);
    const bool alive = (own >> lane_index() & 1) != 0;
    if (alive && place < nms.max_output) {
      const int rank = panel.begin + candidate;
      nms.kept_rows[place] = nms.ranked.rows[rank];
      if (nms.kept.boxes) nms.kept.boxes[place] = nms.ranked.boxes[rank];
      if (nms.kept.groups) nms.kept.groups[place] = nms.ranked.groups[rank];
    }
  }
  if (threadIdx.x == 0) progress.kept = lesser(kept, nms.max_output);
}

// Queues the whole of NMS without waiting. Returns where the count of kept boxes will be.
template <typename T>
const int* suppress(const Nms& problem, Context& context) {
  const int count = problem.boxes.rows;
  Suppression<T> nms = {rank_by_score<T>(problem, context),
                        {},
                        context.allocate<Progress>(1),
                        problem.overlap<T>(),
                        problem.max_output,
                        problem.kept};
  if (count > kPanel) {
    nms.kept = BoxList<T>::allocate(problem.max_output, nms.ranked.groups != nullptr, context);
  }
  for (int first = 0; first < count; first += kPanel) {
    const Span panel = {first, lesser(first + kPanel, count)};
    const int words = ceil_div(panel.size(), kWarpSize);
    const int most_kept = lesser(first, problem.max_output);
    const int kept_slices = lesser(ceil_div(most_kept, kWarpSize), tuning::kNmsKeptSlices);
    launch(test_kernel<T>, context,
           {ceil_div(panel.size(), kTestThreads), words + kept_slices, kTestThreads}, nms, panel,
           words);
    launch(settle_kernel<T>, context, {1, 1, kSettleThreads}, nms, panel);
  }
  return &nms.progress->kept;
}

}  // namespace

int solve(const Nms& problem, Context& context) {
  const cudaStream_t stream = stream_of(context);
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(stream, &capture));
  if (capture != cudaStreamCaptureStatusNone) {
    throw std::runtime_error(
        "nms cannot be captured in a CUDA graph, as it waits to learn the length of its result");
  }
  const int* count = problem.needs_float64() ? suppress<double>(problem, context)
                                             : suppress<float>(problem, context);
  int kept = 0;
  check(cudaMemcpyAsync(&kept, count, sizeof(kept), cudaMemcpyDeviceToHost, stream));
  check(cudaStreamSynchronize(stream));
  return kept;
}

}  // namespace detection_ops::cuda
