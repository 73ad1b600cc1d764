// ROIAlign's backward pass in large tiles, for few channels or sparse ROIs.
//
// A block inverts the taps of its tile's ROIs into a table (tap_table.cuh). Then it goes down the
// tile strip by strip: each thread sums the bins that read its quad (quad.cuh). Bound by latency.
#include "cuda/common/launch.cuh"
#include "cuda/roi/backward/quad.cuh"
#include "cuda/roi/backward/tap_table.cuh"
#include "cuda/roi/tuning.h"

namespace detection_ops::cuda {
namespace {

template <typename T>
using Table = TapTable<Wide<T>, kQuadThreads / kWarpSize, /*kSkipsRois=*/true>;

// Reads a thread's channels of any bin of the pooled gradient.
template <typename T, int kWidth>
class BinReader {
 public:
  using Sums = Quad<T, kWidth>;

  // `first` is a lane's first channel. Those past the last repeat it, and are not written.
  __device__ __forceinline__ BinReader(const View4d& grad, const Table<T>& table, int first,
                                       int step)
      : grad_(grad),
        step_(step),
        left_(grad.channels - kWidth - min(first, grad.channels - kWidth)) {
    data_ = opaque(reinterpret_cast<const Vec<T, kWidth>*>(grad.at<T>(
        0, min(first, grad.channels - kWidth), table.first_bin(true), table.first_bin(false))));
  }

  __device__ __forceinline__ Offset<kWidth> offset(unsigned roi, unsigned y, unsigned x) const {
    return offset_in_vectors<kWidth>(grad_, roi, y, x);
  }

  __device__ __forceinline__ void read(Offset<kWidth> bin, typename Sums::Values& values) const {
    const Vec<T, kWidth>* at = data_ + bin;
#pragma unroll
    for (int i = 0; i < Sums::kVectors; ++i) {
      values.at[i] = load_if<kWidth>(i == 0 || i * step_ <= left_, at->at);
      at += kWidth > 1 ? step_ / unsigned{kWidth} : step_ * grad_.stride_c;
    }
  }

 private:
  const View4d& grad_;
  const Vec<T, kWidth>* data_;
  int step_;  // channels from one vector to the next
  int left_;  // channels after the first vector
};

// Adds the table's ROIs to the quad, 2 x 2 bins at a time. Returns whether there were any.
template <typename T, int kWidth>
__device__ __forceinline__ bool add_bins(const Table<T>& table, const View4d& grad,
                                         Quad<T, kWidth>& quad) {
  const QuadPlace place = quad.place();
  unsigned slots = table.slots_on(place.y, place.x);
  if (slots == 0) return false;
  const int step = quad.channel_of(0, 1) - quad.channel_of(0, 0);
  const BinReader<T, kWidth> reader(grad, table, quad.channel_of(place.lane, 0), step);
  do {
    const int slot = lowest_bit(slots);
    const auto rows = table.taps(slot, true, place.y);
    const auto columns = table.taps(slot, false, place.x);
    const int roi = table.roi_in(slot);
    int y = rows.bins.begin;
    int x = columns.bins.begin;
    do {
      const bool wide = x + 1 < columns.bins.end;
      const bool tall = y + 1 < rows.bins.end;
      const Offset<kWidth> corner = reader.offset(roi, y, x);
      typename Quad<T, kWidth>::Values values[2][2];
      reader.read(corner, values[0][0]);
      if (wide) reader.read(corner + reader.offset(0, 0, 1), values[0][1]);
      if (tall) reader.read(corner + reader.offset(0, 1, 0), values[1][0]);
      if (wide && tall) reader.read(corner + reader.offset(0, 1, 1), values[1][1]);
      quad.add(rows.of(y), columns.of(x), values[0][0]);
      if (wide) quad.add(rows.of(y), columns.of(x + 1), values[0][1]);
      if (tall) quad.add(rows.of(y + 1), columns.of(x), values[1][0]);
      if (wide && tall) quad.add(rows.of(y + 1), columns.of(x + 1), values[1][1]);
      x += 2;
      if (x >= columns.bins.end) {
        x = columns.bins.begin;
        y += 2;
      }
    } while (y < rows.bins.end);
    slots &= slots - 1;
  } while (slots != 0);
  return true;
}

template <typename T, int kWidth>
__global__ void __launch_bounds__(kQuadThreads, tuning::kAlignBackwardMinBlocksPerSm)
    narrow_backward_kernel(const __grid_constant__ Schedule schedule,
                           const __grid_constant__ AlignGrid grid,
                           const __grid_constant__ View4d grad,
                           const __grid_constant__ StripShape shape,
                           const __grid_constant__ TapTablePlan plan) {
  using W = Wide<T>;
  extern __shared__ uint4 memory[];  // the table, and then room to transpose
  __shared__ typename Table<T>::Shared shared;
  uint4* transposing = memory + plan.bytes() / sizeof(uint4);

  schedule.for_each_task([&](const Task& task) {
    Table<T> table(plan, grid, schedule.rois, task, shared, memory);
    const auto is_in_map = [&](int strip) {
      return 2 * strip << shape.down_bits() < task.tile.rows.size();
    };
#pragma unroll 1
    for (int strip = 0; is_in_map(strip); ++strip, table.rewind()) {
      Quad<T, kWidth> quad(shape, task, strip);
      bool touched = false;
      while (table.next()) touched |= add_bins(table, grad, quad);
      if (task.split.count > 1) {
        quad.write_partial(schedule.partial_of<W>(task, task.split.index));
      } else {
        if (schedule.cleared && table.was_empty()) return;
        quad.write(touched || !schedule.cleared, transposing);
      }
    }
    if (task.split.count == 1 || !schedule.is_last_split(task)) return;
#pragma unroll 1
    for (int strip = 0; is_in_map(strip); ++strip) {
      Quad<T, kWidth> quad(shape, task, strip);
#pragma unroll 1
      for (int i = 0; i < task.split.count; ++i) quad.add_partial(schedule.partial_of<W>(task, i));
      quad.write(true, transposing);
    }
  });
}

// 32 pixels across, if there are that many.
StripShape strip_shape(int channels, int thread_channels) {
  const int lane_bits = ceil_log2(min(ceil_div(channels, thread_channels), kWarpSize));
  return {lane_bits, min(kQuadThreadBits - lane_bits, 4)};
}

// Strips share the search and the table, if it holds all the tile's ROIs. So tiles are taller where
// ROIs are sparse, while enough are left to fill the GPU.
TileShape tile_shape(const RoiProblem& problem, const StripShape& strip, int thread_channels) {
  TileShape shape = {strip.down_bits() + 1, strip.across_bits + 1,
                     thread_channels << strip.lane_bits};
  const int slabs = ceil_div(problem.pooled.channels, shape.slab_channels);
  for (int strips = 2; strips <= tuning::kMaxStrips; strips *= 2) {
    const TileShape taller = {shape.height_bits + 1, shape.width_bits, shape.slab_channels};
    const int64_t tiles = TileGrid(problem.features, taller).count();
    if ((tiles * slabs < tuning::kTallTileMinBlocks ||
         problem.rois.count > tiles * tuning::kTallTileMaxRois)) {
      break;
    }
    shape = taller;
  }
  return shape;
}

template <typename T, int kWidth>
void gather(const RoiAlignBackward& problem, const View4d& grad, Context& context) {
  using Sums = Quad<T, kWidth>;
  const StripShape strip = strip_shape(grad.channels, Sums::kChannels);
  const TileShape tile = tile_shape(problem, strip, Sums::kChannels);
  int transpose_bytes = 0;
  for (int level = 0; level < problem.features.levels; ++level) {
    if (strip.lane_bits > 0 && problem.features.maps[level].stride_c != 1) {
      transpose_bytes = Sums::kTransposeBytes;
    }
  }
  const TapTablePlan plan = Table<T>::plan(
      problem.grid, tile, min(kMaxSharedBytes - transpose_bytes, tuning::kTapTableBytes));
  const Schedule schedule =
      make_schedule(problem, problem.grid, tile, may_transpose(problem), context);
  launch(narrow_backward_kernel<T, kWidth>, context,
         {schedule.blocks(), 1, kQuadThreads, plan.bytes() + transpose_bytes}, schedule,
         problem.grid, grad, strip, plan);
}

}  // namespace

void gather_narrow(const RoiAlignBackward& problem, const View4d& grad, Context& context) {
  visit_floating(problem.dtype, [&](auto value) {
    using T = decltype(value);
    constexpr int kWidth = Quad<T, 1>::kChannels;
    if (choose_vectors<T>(grad, kWidth, true)) return gather<T, kWidth>(problem, grad, context);
    gather<T, 1>(problem, grad, context);
  });
}

}  // namespace detection_ops::cuda
