#include "cpu/common/layout.h"

#include "cpu/common/threads.h"
#include "cpu/common/tuning.h"
#include "cpu/simd/copy.h"

namespace detection_ops::cpu {
namespace {

// Calls `copy(matrix, pixels, first)` on runs of evenly spaced pixels that cover `maps`. `first` is
// where the run starts in a dense NHWC copy.
template <typename T, typename Copy>
void for_each_run(const View4d& maps, const Copy& copy) {
  const bool rows_join = maps.stride_y == maps.width * maps.stride_x;
  const int64_t rows = rows_join ? 1 : maps.height;
  const int64_t length = maps.area() / rows;
  const int64_t run = int64_t{tuning::kTilePositions} *
                      ceil_div(tuning::kTransposeL2Values / tuning::kTilePositions, maps.channels);
  const int64_t runs = ceil_div(length, run);
  const int threads = maps.elements() > tuning::kTransposeL2Values ? thread_count() : 1;
  struct NoState {};
  for_each_task<NoState>(maps.count * rows * runs, threads, [&](int64_t task, NoState& /*state*/) {
    const int64_t row = task / runs;
    const int64_t pixel = task % runs * run;
    T* data = maps.at<T>(row / rows, 0, static_cast<int>(row % rows)) + pixel * maps.stride_x;
    copy(Matrix<T>{data, maps.stride_x, maps.stride_c}, min(run, length - pixel),
         (row * length + pixel) * maps.channels);
  });
}

}  // namespace

void solve(const PackMaps& problem) {
  visit_floating(problem.dtype, [&](auto value) {
    using T = decltype(value);
    const CopyKernels<T>& kernels = simd_table<CopySimd>();
    for_each_run<const T>(problem.from, [&](Matrix<const T> from, int64_t pixels, int64_t first) {
      kernels.pack(from, pixels, problem.from.channels, static_cast<Wide<T>*>(problem.to) + first);
    });
  });
}

void solve(const UnpackMaps& problem) {
  visit_floating(problem.dtype, [&](auto value) {
    using T = decltype(value);
    const CopyKernels<T>& kernels = simd_table<CopySimd>();
    for_each_run<T>(problem.to, [&](Matrix<T> to, int64_t pixels, int64_t first) {
      kernels.unpack(static_cast<const Wide<T>*>(problem.from) + first, pixels, problem.to.channels,
                     to);
    });
  });
}

}  // namespace detection_ops::cpu
