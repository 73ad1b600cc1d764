// ROIAlign's backward pass for many channels.
//
// A block inverts the taps of its tile's ROIs into a table (tap_table.cuh). Then its warps claim
// quads of 2 x 2 pixels. The lanes list the quad's bins, one each, and accumulate the list
// (bin_list.cuh). A list runs on across ROIs, so that their loads overlap. Bound by instruction
// issue, and in a crowd by the longest list.
#include "cuda/common/launch.cuh"
#include "cuda/roi/backward/bin_list.cuh"
#include "cuda/roi/backward/tap_table.cuh"
#include "cuda/roi/backward/tile_sums.cuh"

namespace detection_ops::cuda {
namespace {

constexpr int kWarps = tuning::kAlignBackwardWarps;
constexpr int kThreads = kWarps * kWarpSize;
// A row of NCHW halves must fill a sector.
constexpr int kColumns = 16;
constexpr int kQuads = kTileVectors / kWarpSize / kQuadPixels;

template <typename T>
using Table = TapTable<Wide<T>, kWarps, /*kSkipsRois=*/false>;

template <typename T, int kWidth>
using Sums = TileSums<T, kWidth, kWarpSize, kColumns, kThreads>;

template <typename T, int kWidth>
struct Shared {
  typename Sums<T, kWidth>::Sum sums[kTileVectors];
  BinList<T, kWidth> lists[kWarps];
  typename Table<T>::Shared table;
  int claimed_quads;
};

// Warp-collective. `y` and `x` count quads.
template <typename T, int kWidth, typename SumAt>
__device__ __forceinline__ void gather_quad(const Table<T>& table, int y, int x, const View4d& grad,
                                            int first_channel, BinList<T, kWidth>& list,
                                            const SumAt& sum_at) {
  const unsigned slots = table.slots_on(y, x);
  if (slots == 0) return;
  int own_count = 0;
  if (lane_bit(slots)) {
    own_count =
        table.taps(lane_id(), true, y).bins.size() * table.taps(lane_id(), false, x).bins.size();
  }
  const int inclusive = warp_inclusive_sum(own_count);
  const int total = shuffle(inclusive, kWarpSize - 1);

#pragma unroll 1
  for (int listed = 0; listed < total; listed += kWarpSize) {
    // Lanes past the end list the last bin again, with no weight.
    const int index = min(listed + lane_id(), total - 1);
    const int slot = warp_upper_bound(inclusive, index);
    const int within = index - shuffle(inclusive - own_count, slot);
    const auto rows = table.taps(slot, true, y);
    const auto columns = table.taps(slot, false, x);
    const int below = fast_divide(within, columns.bins.size());
    const int row = rows.bins.begin + below;
    const int column = columns.bins.begin + within - below * columns.bins.size();
    const auto down = listed + lane_id() < total ? rows.of(row) : Vec<Wide<T>, 2>{};
    const auto across = columns.of(column);
    const WeightedBin<Wide<T>, kWidth> bin = {
        offset_in_vectors<kWidth>(grad, table.roi_in(slot), table.first_bin(true) + row,
                                  table.first_bin(false) + column),
        {down.at[0] * across.at[0], down.at[0] * across.at[1], down.at[1] * across.at[0],
         down.at[1] * across.at[1]}};
    list.add(grad, first_channel, bin, min(total - listed, kWarpSize), sum_at);
  }
}

template <typename T, int kWidth>
__global__ void __launch_bounds__(kThreads, tuning::kAlignBackwardMinBlocksPerSm)
    wide_backward_kernel(const __grid_constant__ Schedule schedule,
                         const __grid_constant__ AlignGrid grid,
                         const __grid_constant__ View4d grad,
                         const __grid_constant__ TapTablePlan plan) {
  extern __shared__ uint4 table_memory[];
  __shared__ Shared<T, kWidth> shared;

  schedule.for_each_task([&](const Task& task) {
    Table<T> table(plan, grid, schedule.rois, task, shared.table, table_memory);
    const Sums<T, kWidth> sums(shared.sums, schedule, task);
    if (task.candidates.count > 0) sums.clear();
    if (threadIdx.x == 0) shared.claimed_quads = kWarps;
    while (table.next()) {
      for (unsigned quad = warp_id(); quad < kQuads;
           quad = shuffle(lane_id() == 0 ? atomicAdd(&shared.claimed_quads, 1) : 0, 0)) {
        const int y = quad / (kColumns / 2);
        const int x = quad % (kColumns / 2);
        gather_quad(table, y, x, grad, sums.first_channel(), shared.lists[warp_id()],
                    [&](int pixel) -> auto& {
                      return sums.at((2 * y + pixel / 2) * kColumns + 2 * x + pixel % 2, lane_id());
                    });
      }
      __syncthreads();
      if (threadIdx.x == 0) shared.claimed_quads = kWarps;
    }
    sums.finish(!table.was_empty());
  });
}

template <typename T, int kWidth>
void gather(const RoiAlignBackward& problem, const View4d& grad, Context& context) {
  using W = Wide<T>;
  const TileShape shape = Sums<T, kWidth>::shape();
  TapTablePlan plan =
      Table<T>::plan(problem.grid, shape,
                     min(kMaxSharedBytes - int{sizeof(Shared<T, kWidth>)}, tuning::kTapTableBytes));
  plan.slots = static_cast<int>(clamp(tuning::kWideMaxBatchBins / grad.area(),
                                      min(plan.slots, tuning::kWideMinBatch), plan.slots));
  // They may take half of the eighth that the schedule leaves.
  const int64_t lines = int64_t{grad.count} * (grad.height + grad.width);
  const int64_t room =
      count_pixels(problem.features) * grad.channels / 16 * sizeof(W) / sizeof(BinTaps<W>);
  if (variants::stored_taps.choose(lines >= tuning::kStoredTapsMinLines && lines <= room)) {
    plan.stored = store_bin_taps<W>(problem, context);
  }
  const Schedule schedule =
      make_schedule(problem, problem.grid, shape, may_transpose(problem), context);
  launch(wide_backward_kernel<T, kWidth>, context, {schedule.blocks(), 1, kThreads, plan.bytes()},
         schedule, problem.grid, grad, plan);
}

}  // namespace

void gather_wide(const RoiAlignBackward& problem, const View4d& grad, Context& context) {
  visit_floating(problem.dtype, [&](auto value) {
    using T = decltype(value);
    // Vectors of doubles would not fit in shared memory.
    if constexpr (!std::is_same_v<T, double>) {
      const int64_t elements = count_pixels(problem.features) * grad.channels;
      if (choose_vectors<T>(grad, 4, elements >= tuning::kWideVectorMinElements)) {
        return gather<T, 4>(problem, grad, context);
      }
    }
    gather<T, 1>(problem, grad, context);
  });
}

}  // namespace detection_ops::cuda
