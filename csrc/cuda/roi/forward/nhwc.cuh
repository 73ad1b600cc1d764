// The forward kernel for NHWC maps.
//
// A block covers its share of one ROI tile by tile (see nhwc_tiling.cuh). A thread fills a run of
// bins for 16 bytes of channels, in registers, so a warp's loads are coalesced into whole cache
// lines. NCHW output is transposed through shared memory. Bound by reads from L2, or by the stores
// where bins are smaller than pixels.
#pragma once

#include "cuda/common/vector.cuh"
#include "cuda/roi/forward/nhwc_tiling.cuh"
#include "cuda/roi/forward/pooler.cuh"
#include "cuda/roi/variants.h"

namespace detection_ops::cuda {

// A lane's part of the tile is its channels as they lie in NCHW, so whole vectors are copied out.
template <typename T, int kWidth>
__device__ __forceinline__ void copy_tile_out(const T* tile, const Tiling& tiling, int vectors,
                                              T* output) {
  using Bits = Word<sizeof(T) * kWidth>;
  __syncthreads();
#pragma unroll 4
  for (int i = threadIdx.x; i < vectors; i += blockDim.x) {
    const auto [lane, offset] = tiling.by_area.divmod(i);
    const Bits bits = reinterpret_cast<const Bits*>(tile)[lane * tiling.pitch + offset];
    store_streaming(output + i * kWidth, bits);
  }
  __syncthreads();
}

template <typename T, int kWidth, bool kTransposes, typename Pooler>
__global__ void __launch_bounds__(tuning::kNhwcThreads, kTransposes
                                                            ? tuning::kTransposingMinBlocksPerSm
                                                            : Pooler::kMinBlocksPerSm)
    nhwc_kernel(const __grid_constant__ RoiBatch batch, const __grid_constant__ Pyramid features,
                const __grid_constant__ Pooler pooler, const __grid_constant__ Tiling tiling,
                const __grid_constant__ View4d pooled) {
  extern __shared__ uint4 shared[];
  __shared__ NhwcReader<T, kWidth> map;
  __shared__ Wide<T> fill;
  T* tile = reinterpret_cast<T*>(shared);
  char* table = reinterpret_cast<char*>(shared) + (kTransposes ? tiling.shared_bytes : 0);
  const int k = batch.indices.begin + blockIdx.x;
  prepare_roi(batch, k, features, pooler, PreparedRois<Wide<T>>{}, table,
              [&](const RoiHeader<Wide<T>>& roi) {
                map = NhwcReader<T, kWidth>::of(features.maps[roi.level], roi.image);
                fill = roi.fill;
              });

  const int area = pooled.height * pooled.width;
  const int items = (tiling.groups * tiling.runs) << tiling.lane_bits;
  for (int t = blockIdx.y; t < tiling.count; t += gridDim.y) {
    const auto [slab, run_tile] = tiling.by_run_tiles.divmod(t);
    const int first_channel = slab * tiling.channels;
    const int first_run = run_tile * tiling.runs;
#pragma unroll 1
    for (int item = threadIdx.x; item < items; item += blockDim.x) {
      const int lane = item & ((1 << tiling.lane_bits) - 1);
      const auto [group, run] = tiling.by_runs.divmod(item >> tiling.lane_bits);
      const int channel = first_channel + ((group << tiling.lane_bits) + lane) * kWidth;
      if (channel >= pooled.channels || first_run + run >= tiling.runs_in_roi) continue;
      const auto [row, run_in_row] = tiling.by_runs_in_row.divmod(first_run + run);
      const int left = run_in_row * tiling.run_length;

      T* to = kTransposes ? tile + lane * tiling.pitch * kWidth + row * pooled.width + left
                          : pooled.at<T>(k, channel, row, left);
      pooler.pool(table, map.moved_to(static_cast<unsigned>(channel) / kWidth),
                  {k, channel, row, left}, min(left + tiling.run_length, pooled.width), fill,
                  [&](const Vec<Wide<T>, kWidth>& bin) {
                    const Vec<T, kWidth> values = narrow_each<T>(bin);
                    if constexpr (kTransposes) {
#pragma unroll
                      for (int i = 0; i < kWidth; ++i) to[i * area] = values.at[i];
                      ++to;
                    } else {
                      store_streaming(to, values);
                      to += pooled.stride_x;
                    }
                  });
    }
    if constexpr (kTransposes) {
      const int lanes = min(pooled.channels - first_channel, tiling.channels) / kWidth;
      copy_tile_out<T, kWidth>(tile, tiling, lanes * area, pooled.at<T>(k, first_channel));
    }
  }
}

// Whether pool_nhwc can write `pooled`, given NHWC features.
inline bool can_pool_nhwc(const View4d& pooled, const PoolerLimits& limits) {
  const int tile_bytes = pooled.stride_c == 1 ? 0 : tuning::kNhwcTileBytes;
  return tile_bytes + limits.table_bytes <= kMaxSharedBytes &&
         (pooled.stride_c == 1 || (pooled.area() | 1) * 16 <= tile_bytes);
}

inline bool suits_pool_nhwc(const View4d& pooled) {
  return pooled.channels >= tuning::kNhwcMinChannels && pooled.area() >= tuning::kNhwcMinBins;
}

template <typename T, int kWidth, typename Pooler>
void launch_nhwc(const RoiProblem& problem, const Pyramid& features, const Pooler& pooler,
                 const PoolerLimits& limits, Context& context) {
  const View4d& pooled = problem.pooled;
  const Tiling tiling = plan_tiles<T>(pooled, kWidth);
  const auto kernel = tiling.pitch > 0 ? nhwc_kernel<T, kWidth, true, Pooler>
                                       : nhwc_kernel<T, kWidth, false, Pooler>;
  // Blocks start in order of x, so all ROIs pass over the same channels while those are in L2.
  const int for_grid = ceil_div(tiling.count, ceil_div(tuning::kNhwcTargetBlocks, pooled.count));
  const int tiles_each =
      max(min(for_grid, tuning::kNhwcMaxTilesPerBlock), ceil_div(tiling.count, UINT16_MAX));
  for_each_batch(problem.rois, [&](const RoiBatch& batch) {
    launch(kernel, context,
           {batch.indices.size(), ceil_div(tiling.count, tiles_each), tiling.threads,
            tiling.shared_bytes + static_cast<int>(limits.table_bytes)},
           batch, features, pooler, tiling, pooled);
  });
}

template <typename T, typename Pooler>
void pool_nhwc(const RoiProblem& problem, const Pyramid& features, const Pooler& pooler,
               const PoolerLimits& limits, Context& context) {
  constexpr int kWidth = 16 / sizeof(T);
  if (reads_vectors<T>(features, kWidth) && variants::nhwc_vectors.choose(true)) {
    return launch_nhwc<T, kWidth>(problem, features, pooler, limits, context);
  }
  launch_nhwc<T, 1>(problem, features, pooler, limits, context);
}

}  // namespace detection_ops::cuda
