// From the fates of all boxes to NMS's result.
#include "cuda/boxes/nms.cuh"
#include "cuda/common/block.cuh"
#include "cuda/common/launch.cuh"

namespace detection_ops::cuda {
namespace {

// There are few blocks, so each can count for itself those before its share.
__global__ void __launch_bounds__(kSquareBlock)
    list_kernel(Ledger ledger, int share, const int* rows, int max_output, int64_t* kept_rows,
                int* length) {
  __shared__ int warp_sums[kWarpSize];
  const int runs = ledger.runs();
  const auto kept_lanes = [&](int run) { return run < runs ? ledger[run].kept : 0; };
  const int begin = blockIdx.x * share;
  int kept = 0;
  for (int run = threadIdx.x; run < begin; run += kSquareBlock) kept += __popc(kept_lanes(run));
  kept = over_block(kept, warp_sums, [](int a, int b) { return a + b; });

  for (int first = begin; first < lesser(begin + share, runs); first += kWarpSize) {
    const int place = take_place(kept_lanes(first + lane_index()), kept);
    if (place < max_output) kept_rows[place] = rows[first * kWarpSize + threadIdx.x];
  }
  if (blockIdx.x == gridDim.x - 1 && threadIdx.x == 0) *length = lesser(kept, max_output);
}

}  // namespace

template <typename T>
void list_kept(const Suppression<T>& nms, Context& context) {
  const int runs = ceil_div(nms.count, kWarpSize);
  const int share = kWarpSize * ceil_div(runs, kWarpSize * tuning::kNmsListBlocks);
  launch(list_kernel, context, {ceil_div(runs, share), 1, kSquareBlock}, nms.ranked.ledger, share,
         nms.ranked.rows, nms.max_output, nms.kept_rows, nms.length);
}

template void list_kept(const Suppression<float>&, Context&);
template void list_kept(const Suppression<double>&, Context&);

}  // namespace detection_ops::cuda
