// The forward kernel for NCHW maps, and for any other strides.
//
// Both ops are separable. A strip is a row of bins, for a vector of channels. A block alternates
// two passes over as many strips as shared memory holds. Lanes take adjacent columns, so loads
// coalesce:
//
//   vertical    reduces each column of pixels under a strip to a partial in shared memory
//   horizontal  reduces the partials under each bin to the output
//
// Bound by reads from L2, which come in whole sectors however narrow the ROI.
#pragma once

#include "cuda/common/division.cuh"
#include "cuda/common/vector.cuh"
#include "cuda/roi/forward/pooler.cuh"
#include "cuda/roi/variants.h"

namespace detection_ops::cuda {

// A block takes a part of an ROI: some rows of bins, for some vectors of channels.
struct NchwPlan {
  int vectors;
  int parts;
  int part_vectors;
  int part_rows;
  FastDivmod by_row_parts;
  FastDivmod by_part_rows;
  FastDivmod by_width;
  int threads;
  int partials;
  int64_t table_bytes;
  int64_t bytes;  // of a block's table and partials
  char* spilled;  // global memory for those of all blocks, if shared memory is too small
};

template <int kWidth, typename Partial>
NchwPlan plan_nchw(const View4d& pooled, const PoolerLimits& limits) {
  NchwPlan plan = {};
  plan.vectors = ceil_div(pooled.channels, kWidth);
  const int64_t for_size =
      ceil_div(pooled.area() * pooled.channels, tuning::kNchwMaxOutputsPerBlock);
  const int for_grid = ceil_div(tuning::kNchwTargetBlocks, pooled.count);
  const auto wanted = static_cast<int>(clamp(for_size, for_grid, UINT16_MAX / 2));
  plan.part_vectors = ceil_div(plan.vectors, wanted);
  plan.part_rows = ceil_div(pooled.height, max(wanted / plan.vectors, 1));
  const int row_parts = ceil_div(pooled.height, plan.part_rows);
  plan.parts = row_parts * ((plan.vectors - 1) / plan.part_vectors + 1);
  plan.by_row_parts = FastDivmod(row_parts);
  plan.by_part_rows = FastDivmod(plan.part_rows);
  plan.by_width = FastDivmod(pooled.width);

  const bool tiny = plan.parts == 1 && pooled.area() * plan.vectors <= 2 * kWarpSize;
  const bool wide = limits.columns > tuning::kNchwWideThreads;
  plan.threads = tiny == wide ? tuning::kNchwThreads : tiny ? kWarpSize : tuning::kNchwWideThreads;

  const int64_t whole_part = int64_t{limits.columns} * plan.part_vectors * plan.part_rows;
  const auto usual =
      static_cast<int>(min(whole_part, tuning::kNchwPartialBytes / max(sizeof(Partial), 16)));
  plan.partials = max(max(usual, limits.columns), 1);
  plan.table_bytes = ceil_div(limits.table_bytes, 16) * 16;
  plan.bytes = plan.table_bytes + ceil_div(plan.partials * int64_t{sizeof(Partial)}, 16) * 16;
  return plan;
}

// Partials as a structure of arrays of 16-byte words, which avoids bank conflicts.
template <typename Partial>
class Partials {
 public:
  __device__ __forceinline__ Partials(char* memory, int count)
      : words_(reinterpret_cast<Bits*>(memory)), count_(count) {}

  __device__ __forceinline__ Partial operator[](int i) const {
    Words partial;
#pragma unroll
    for (int word = 0; word < kWords; ++word) partial.at[word] = (words_ + word * count_)[i];
    return bit_cast<Partial>(partial);
  }

  __device__ __forceinline__ void put(int i, const Partial& value) const {
    const auto partial = bit_cast<Words>(value);
#pragma unroll
    for (int word = 0; word < kWords; ++word) (words_ + word * count_)[i] = partial.at[word];
  }

 private:
  using Bits = Word<min(sizeof(Partial), 16)>;
  static constexpr int kWords = sizeof(Partial) / sizeof(Bits);
  using Words = Vec<Bits, kWords>;

  Bits* words_;
  int count_;
};

// Where an ROI lies, and how many of its strips fit in the partials together.
template <typename T, int kWidth>
struct Patch {
  StridedAccessor<T, kWidth> map;
  Columns columns;
  FastDivmod by_columns;
  int strips_at_once;
  Wide<T> fill;
};

// Strips are numbered down the rows of a part, and then through its channels.
template <typename T, int kWidth, typename Pooler>
__device__ __forceinline__ void pool_part(
    const Pooler& pooler, const char* table, const Patch<T, kWidth>& patch, const NchwPlan& plan,
    const Partials<typename Pooler::template Partial<kWidth>>& partials, const View4d& pooled,
    int k, int part) {
  const FastDivmod::Result place = plan.by_row_parts.divmod(part);
  const int first_vector = place.quotient * plan.part_vectors;
  const int first_row = place.remainder * plan.part_rows;
  const int strips = min(plan.part_vectors, plan.vectors - first_vector) * plan.part_rows;
  const auto bin_of = [&](int strip, int column) {
    const auto [vector, row] = plan.by_part_rows.divmod(strip);
    // Rows past the last repeat it.
    return Bin{k, first_vector + vector, min(first_row + row, pooled.height - 1), column};
  };
  const StridedAccessor<T, kWidth> output(pooled, k);

  for (int first = 0; first < strips; first += patch.strips_at_once) {
    const int count = min(patch.strips_at_once, strips - first);
    if (first > 0) __syncthreads();
#pragma unroll 1
    for (int i = threadIdx.x; i < count * patch.columns.count; i += blockDim.x) {
      const auto [strip, slot] = patch.by_columns.divmod(i);
      const Bin bin = bin_of(first + strip, 0);
      const auto top =
          patch.map.offset(bin.channel, 0, pooler.pixel_of(table, patch.columns, slot));
      partials.put(i,
                   pooler.template vertical_pass<kWidth>(table, bin.row, [&](bool wanted, int y) {
                     return patch.map.read_if(wanted, top + patch.map.offset(0, y, 0));
                   }));
    }
    __syncthreads();
#pragma unroll 1
    for (int i = threadIdx.x; i < count * pooled.width; i += blockDim.x) {
      const FastDivmod::Result item = plan.by_width.divmod(i);
      const Bin bin = bin_of(first + item.quotient, item.remainder);
      const auto partial_at = [&](int slot) {
        return partials[item.quotient * patch.columns.count + slot];
      };
      output.write(output.offset(bin.channel, bin.row, bin.column),
                   narrow_each<T>(pooler.template horizontal_pass<kWidth>(table, patch.columns, bin,
                                                                          partial_at, patch.fill)));
    }
  }
}

template <typename T, int kWidth, typename Pooler>
__global__ void __launch_bounds__(tuning::kNchwWideThreads, tuning::kNchwMinBlocksPerSm)
    nchw_kernel(const __grid_constant__ RoiBatch batch, const __grid_constant__ Pyramid features,
                const __grid_constant__ Pooler pooler, const __grid_constant__ NchwPlan plan,
                const __grid_constant__ View4d pooled, PreparedRois<Wide<T>> prepared) {
  constexpr int kMaxStrips = 1 << 15;  // keeps the count of their bins within an int
  extern __shared__ uint4 shared[];
  __shared__ Patch<T, kWidth> shared_patch;
  // Only where memory is spilled does a block take more than one part.
  const bool spilled = kWidth == 1 && plan.spilled;
  char* table = spilled ? plan.spilled + (blockIdx.y * gridDim.x + blockIdx.x) * plan.bytes
                        : reinterpret_cast<char*>(shared);
  const Partials<typename Pooler::template Partial<kWidth>> partials(table + plan.table_bytes,
                                                                     plan.partials);

  for (int k = batch.indices.begin + blockIdx.x; k < batch.indices.end; k += gridDim.x) {
    prepare_roi(batch, k, features, pooler, prepared, table, [&](const RoiHeader<Wide<T>>& roi) {
      shared_patch = {{features.maps[roi.level], roi.image},
                      roi.columns,
                      FastDivmod(roi.columns.count),
                      min(plan.partials / max(roi.columns.count, 1), kMaxStrips),
                      roi.fill};
    });
    const Patch<T, kWidth> patch = shared_patch;
    for (int part = blockIdx.y; part < plan.parts; part += gridDim.y) {
      pool_part(pooler, table, patch, plan, partials, pooled, k, part);
      if (!spilled) return;
      __syncthreads();
    }
  }
}

template <typename T, int kWidth, typename Pooler>
void launch_nchw(const RoiProblem& problem, const Pooler& pooler, NchwPlan plan, Context& context) {
  const View4d& pooled = problem.pooled;
  // Blocks start in order of x, so all ROIs pass over the same channels while those are in L2.
  LaunchConfig limit = {pooled.count, plan.parts, plan.threads};
  if (!variants::nchw_spill.record(plan.bytes > kMaxSharedBytes)) {
    limit.shared_bytes = static_cast<int>(plan.bytes);
  } else {
    // Within the bound on scratch memory. The cap is for expanded maps, which hold next to nothing.
    constexpr int64_t kMaxElements = int64_t{1} << 25;
    const int64_t elements = min(problem.features.maps[0].elements(), kMaxElements) +
                             min(pooled.elements(), kMaxElements);
    const int64_t blocks =
        clamp(elements * int64_t{sizeof(float)} / plan.bytes, 1, tuning::kNchwTargetBlocks);
    limit.blocks_x = min(limit.blocks_x, blocks);
    limit.blocks_y = min(limit.blocks_y, blocks / limit.blocks_x);
    plan.spilled = context.allocate<char>(limit.blocks_x * limit.blocks_y * plan.bytes);
  }
  // A table must be small beside a block's output, which also keeps it within the bound on scratch.
  const bool small_table = plan.table_bytes * plan.parts <= pooled.area() * pooled.channels;
  const bool shared_often =
      plan.parts > 1 && int64_t{pooled.count} * plan.parts >= tuning::kPrepareMinBlocks;
  const auto prepared =
      variants::prepared_tables.choose(small_table && shared_often)
          ? prepare_rois<Wide<T>>(problem, problem.features, pooler, plan.table_bytes, context)
          : PreparedRois<Wide<T>>{};
  for_each_batch(problem.rois, [&](const RoiBatch& batch) {
    LaunchConfig shape = limit;
    shape.blocks_x = min(limit.blocks_x, batch.indices.size());
    launch(nchw_kernel<T, kWidth, Pooler>, context, shape, batch, problem.features, pooler, plan,
           pooled, prepared);
  });
}

template <typename T, typename Pooler>
void pool_nchw(const RoiProblem& problem, const Pooler& pooler, const PoolerLimits& limits,
               Context& context) {
  constexpr int kWidth = 32 / sizeof(Wide<T>);
  const View4d& pooled = problem.pooled;
  const NchwPlan plan =
      plan_nchw<kWidth, typename Pooler::template Partial<kWidth>>(pooled, limits);
  bool vectors = pooled.channels >= kWidth && plan.bytes <= kMaxSharedBytes && fits_32_bits(pooled);
  for (int level = 0; level < problem.features.levels; ++level) {
    vectors &= fits_32_bits(problem.features.maps[level]);
  }
  if (vectors && variants::nchw_vectors.choose(true)) {
    return launch_nchw<T, kWidth>(problem, pooler, plan, context);
  }
  launch_nchw<T, 1>(problem, pooler,
                    plan_nchw<1, typename Pooler::template Partial<1>>(pooled, limits), context);
}

}  // namespace detection_ops::cuda
