// The forward kernel for NCHW maps, and for any other strides.
//
// Both ops are separable. A strip is a row of bins, for a vector of channels. A block alternates
// two passes over as many strips as shared memory holds, with adjacent lanes on adjacent columns:
//
//   down    folds each column of pixels under a strip into a cell of shared memory
//   across  folds the cells under each bin into the output
//
// Bound by reads from L2, which come in whole sectors however narrow the ROI.
#pragma once

#include "cuda/common/division.cuh"
#include "cuda/common/vector.cuh"
#include "cuda/roi/forward/pooler.cuh"

namespace detection_ops::cuda {

// A block takes a part of an ROI: some rows of bins, for some vectors of channels.
struct PlanarPlan {
  int vectors;
  int parts;
  int part_vectors;
  int part_rows;
  Divisor by_row_parts;
  Divisor by_part_rows;
  Divisor by_width;
  int threads;
  int cells;
  int64_t table_bytes;
  int64_t bytes;  // of a block's table and cells
  char* spilled;  // those of all blocks, if shared memory is too small
};

template <int kWidth, typename Cell>
PlanarPlan plan_planar(const Maps& pooled, const PoolerNeeds& needs) {
  PlanarPlan plan = {};
  plan.vectors = ceil_div(pooled.channels, kWidth);
  const int64_t for_size = ceil_div(pooled.area() * pooled.channels, tuning::kPlanarOutputs);
  const int for_grid = ceil_div(tuning::kPlanarBlocks, pooled.count);
  const auto wanted = static_cast<int>(clamped(for_size, for_grid, UINT16_MAX / 2));
  plan.part_vectors = ceil_div(plan.vectors, wanted);
  plan.part_rows = ceil_div(pooled.height, greater(wanted / plan.vectors, 1));
  const int row_parts = ceil_div(pooled.height, plan.part_rows);
  plan.parts = row_parts * ((plan.vectors - 1) / plan.part_vectors + 1);
  plan.by_row_parts = Divisor(row_parts);
  plan.by_part_rows = Divisor(plan.part_rows);
  plan.by_width = Divisor(pooled.width);

  const bool slight = plan.parts == 1 && pooled.area() * plan.vectors <= 2 * kWarpSize;
  const bool wide = needs.columns > tuning::kPlanarWideThreads;
  plan.threads = slight ? kWarpSize : wide ? tuning::kPlanarWideThreads : tuning::kPlanarThreads;

  const int64_t whole_part = int64_t{needs.columns} * plan.part_vectors * plan.part_rows;
  const auto usual =
      static_cast<int>(lesser(whole_part, tuning::kPlanarCellBytes / greater(sizeof(Cell), 16)));
  plan.cells = greater(greater(usual, needs.columns), 1);
  plan.table_bytes = ceil_div(needs.table_bytes, 16) * 16;
  plan.bytes = plan.table_bytes + ceil_div(plan.cells * int64_t{sizeof(Cell)}, 16) * 16;
  return plan;
}

// An array of cells, kept as an array for each 16 bytes of them, so that lanes read adjacent words.
template <typename Cell>
class Cells {
 public:
  __device__ __forceinline__ Cells(char* memory, int count)
      : words_(reinterpret_cast<Bits*>(memory)), count_(count) {}

  __device__ __forceinline__ Cell operator[](int i) const {
    Words cell;
#pragma unroll
    for (int word = 0; word < kWords; ++word) cell.at[word] = (words_ + word * count_)[i];
    return bit_cast<Cell>(cell);
  }

  __device__ __forceinline__ void put(int i, const Cell& value) const {
    const auto cell = bit_cast<Words>(value);
#pragma unroll
    for (int word = 0; word < kWords; ++word) (words_ + word * count_)[i] = cell.at[word];
  }

 private:
  using Bits = Word<lesser(sizeof(Cell), 16)>;
  static constexpr int kWords = sizeof(Cell) / sizeof(Bits);
  using Words = Vec<Bits, kWords>;

  Bits* words_;
  int count_;
};

// Where an ROI lies, and how many of its strips fit in the cells together.
template <typename T, int kWidth>
struct Patch {
  Planes<T, kWidth> map;
  Columns columns;
  Divisor by_columns;
  int strips_at_once;
  Wide<T> blank;
};

// Strips are numbered down the rows of a part, and then through its channels.
template <typename T, int kWidth, typename Pooler>
__device__ __forceinline__ void pool_part(
    const Pooler& pooler, const char* table, const Patch<T, kWidth>& patch, const PlanarPlan& plan,
    const Cells<typename Pooler::template Cell<kWidth>>& cells, const Maps& pooled, int k,
    int part) {
  const Divisor::Result place = plan.by_row_parts.divide(part);
  const int first_vector = place.quotient * plan.part_vectors;
  const int first_row = place.remainder * plan.part_rows;
  const int strips = lesser(plan.part_vectors, plan.vectors - first_vector) * plan.part_rows;
  const auto bin_of = [&](int strip, int column) {
    const auto [vector, row] = plan.by_part_rows.divide(strip);
    // Rows past the last repeat it.
    return Bin{k, first_vector + vector, lesser(first_row + row, pooled.height - 1), column};
  };
  const Planes<T, kWidth> output(pooled, k);

  for (int first = 0; first < strips; first += patch.strips_at_once) {
    const int count = lesser(patch.strips_at_once, strips - first);
    if (first > 0) __syncthreads();
#pragma unroll 1
    for (int i = threadIdx.x; i < count * patch.columns.count; i += blockDim.x) {
      const auto [strip, slot] = patch.by_columns.divide(i);
      const Bin bin = bin_of(first + strip, 0);
      const auto top =
          patch.map.offset(bin.channel, 0, pooler.pixel_of(table, patch.columns, slot));
      cells.put(i, pooler.template down<kWidth>(table, bin.row, [&](bool wanted, int y) {
        return patch.map.read_if(wanted, top + patch.map.offset(0, y, 0));
      }));
    }
    __syncthreads();
#pragma unroll 1
    for (int i = threadIdx.x; i < count * pooled.width; i += blockDim.x) {
      const Divisor::Result item = plan.by_width.divide(i);
      const Bin bin = bin_of(first + item.quotient, item.remainder);
      const auto cell_at = [&](int slot) {
        return cells[item.quotient * patch.columns.count + slot];
      };
      output.write(output.offset(bin.channel, bin.row, bin.column),
                   narrow_each<T>(pooler.template across<kWidth>(table, patch.columns, bin, cell_at,
                                                                 patch.blank)));
    }
  }
}

template <typename T, int kWidth, typename Pooler>
__global__ void __launch_bounds__(tuning::kPlanarWideThreads, tuning::kPlanarResidentBlocks)
    planar_kernel(const __grid_constant__ RoiBatch batch, const __grid_constant__ Pyramid features,
                  const __grid_constant__ Pooler pooler, const __grid_constant__ PlanarPlan plan,
                  const __grid_constant__ Maps pooled) {
  constexpr int kMostAtOnce = 1 << 15;  // keeps the count of their bins within an int
  extern __shared__ uint4 shared[];
  __shared__ Patch<T, kWidth> shared_patch;
  // Only where memory is spilled does a block take more than one part.
  const bool spilled = kWidth == 1 && plan.spilled;
  char* table = spilled ? plan.spilled + (blockIdx.y * gridDim.x + blockIdx.x) * plan.bytes
                        : reinterpret_cast<char*>(shared);
  const Cells<typename Pooler::template Cell<kWidth>> cells(table + plan.table_bytes, plan.cells);

  for (int k = batch.indices.begin + blockIdx.x; k < batch.indices.end; k += gridDim.x) {
    prepare_roi<Wide<T>>(batch, k, features, pooler, table,
                         [&](const Roi& roi, const Maps& maps, int width, Wide<T> blank) {
                           const Columns columns = pooler.columns(roi, width);
                           shared_patch = {
                               {maps, roi.image},
                               columns,
                               Divisor(columns.count),
                               lesser(plan.cells / greater(columns.count, 1), kMostAtOnce),
                               blank};
                         });
    const Patch<T, kWidth> patch = shared_patch;
    for (int part = blockIdx.y; part < plan.parts; part += gridDim.y) {
      pool_part(pooler, table, patch, plan, cells, pooled, k, part);
      if (!spilled) return;
      __syncthreads();
    }
  }
}

template <typename T, int kWidth, typename Pooler>
void launch_planar(const RoiProblem& problem, const Pooler& pooler, PlanarPlan plan,
                   Context& context) {
  const Maps& pooled = problem.pooled;
  // Blocks start in order of x, so all ROIs pass over the same channels while those are in L2.
  LaunchShape most = {pooled.count, plan.parts, plan.threads};
  if (plan.bytes <= kMostSharedBytes) {
    most.shared_bytes = static_cast<int>(plan.bytes);
  } else {
    // Within the bound on scratch memory. The cap is for expanded maps, which hold next to nothing.
    constexpr int64_t kMostElements = int64_t{1} << 25;
    const int64_t elements = lesser(problem.features.maps[0].elements(), kMostElements) +
                             lesser(pooled.elements(), kMostElements);
    const int64_t blocks =
        clamped(elements * int64_t{sizeof(float)} / plan.bytes, 1, tuning::kPlanarBlocks);
    most.blocks_x = lesser(most.blocks_x, blocks);
    most.blocks_y = lesser(most.blocks_y, blocks / most.blocks_x);
    plan.spilled = context.allocate<char>(most.blocks_x * most.blocks_y * plan.bytes);
  }
  for_each_batch(problem.rois, [&](const RoiBatch& batch) {
    LaunchShape shape = most;
    shape.blocks_x = lesser(most.blocks_x, batch.indices.size());
    launch(planar_kernel<T, kWidth, Pooler>, context, shape, batch, problem.features, pooler, plan,
           pooled);
  });
}

template <typename T, typename Pooler>
void pool_planar(const RoiProblem& problem, const Pooler& pooler, const PoolerNeeds& needs,
                 Context& context) {
  constexpr int kWidth = 32 / sizeof(Wide<T>);
  const Maps& pooled = problem.pooled;
  const PlanarPlan plan =
      plan_planar<kWidth, typename Pooler::template Cell<kWidth>>(pooled, needs);
  bool vectors =
      pooled.channels >= kWidth && plan.bytes <= kMostSharedBytes && fits_32_bits(pooled);
  for (int level = 0; level < problem.features.levels; ++level) {
    vectors &= fits_32_bits(problem.features.maps[level]);
  }
  if (vectors) return launch_planar<T, kWidth>(problem, pooler, plan, context);
  launch_planar<T, 1>(problem, pooler,
                      plan_planar<1, typename Pooler::template Cell<1>>(pooled, needs), context);
}

}  // namespace detection_ops::cuda
