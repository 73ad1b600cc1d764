// Stream compaction, from the keep mask to NMS's result.
#include "cuda/boxes/nms.cuh"
#include "cuda/common/block.cuh"
#include "cuda/common/launch.cuh"

namespace detection_ops::cuda {
namespace {

// There are few blocks, so each recomputes the prefix sum before its share.
__global__ void __launch_bounds__(kFullBlock)
    compact_kernel(StatusArray statuses, int share, const int* rows, int max_output,
                   int64_t* kept_rows, int* length) {
  __shared__ int warp_sums[kWarpSize];
  const int chunks = statuses.chunks();
  const auto kept_lanes = [&](int chunk) { return chunk < chunks ? statuses[chunk].kept : 0; };
  const int begin = blockIdx.x * share;
  int kept = 0;
  for (int chunk = threadIdx.x; chunk < begin; chunk += kFullBlock)
    kept += __popc(kept_lanes(chunk));
  kept = block_reduce(kept, warp_sums, [](int a, int b) { return a + b; });

  for (int first = begin; first < min(begin + share, chunks); first += kWarpSize) {
    const int place = compacted_index(kept_lanes(first + lane_id()), kept);
    if (place < max_output) kept_rows[place] = rows[first * kWarpSize + threadIdx.x];
  }
  if (blockIdx.x == gridDim.x - 1 && threadIdx.x == 0) *length = min(kept, max_output);
}

}  // namespace

template <typename Geometry>
void compact_kept(const RankedNms<Geometry>& nms, Context& context) {
  const int chunks = ceil_div(nms.count, kWarpSize);
  const int share = kWarpSize * ceil_div(chunks, kWarpSize * tuning::kCompactMaxBlocks);
  launch(compact_kernel, context, {ceil_div(chunks, share), 1, kFullBlock}, nms.ranked.statuses,
         share, nms.ranked.rows, nms.max_output, nms.kept_rows, nms.length);
}

#define OPS_INSTANTIATE(Geometry) template void compact_kept(const RankedNms<Geometry>&, Context&);
OPS_FOR_EACH_GEOMETRY(OPS_INSTANTIATE)

}  // namespace detection_ops::cuda
