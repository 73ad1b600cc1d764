// ROIPool's forward pass: forward.cuh, with a table of bin edges.
#include "cuda/forward.cuh"

namespace detection_ops::cuda {
namespace {

// The table is the pixels of each row of bins, then of each column.
template <typename W, bool kWithArgmax>
struct MaxPooler {
  PoolGrid grid;
  int map_width;
  Maps argmax;

  int64_t table_bytes(const Maps& /*maps*/) const {
    return (grid.height + grid.width) * int64_t{sizeof(Span)};
  }

  __device__ __forceinline__ void prepare(char* table, const Roi& roi, int height,
                                          int width) const {
    auto* spans = reinterpret_cast<Span*>(table);
    for (int i = threadIdx.x; i < grid.height + grid.width; i += blockDim.x) {
      const bool vertical = i < grid.height;
      const PoolAxis axis = grid.axis(vertical, roi, vertical ? height : width);
      spans[i] = axis.pixels_of(vertical ? i : i - grid.height);
    }
  }

  template <int kWidth, typename T, typename Emit>
  __device__ __forceinline__ void pool(const char* table, const Channels<T, kWidth>& map,
                                       const BinRun& run, W blank, const Emit& emit) const {
    const auto* spans = reinterpret_cast<const Span*>(table);
    const Span rows = spans[run.row];
    int32_t* winners = kWithArgmax ? argmax.at<int32_t>(run.roi, run.channel, run.row) : nullptr;
#pragma unroll 1
    for (int column = run.columns.begin; column < run.columns.end; ++column) {
      const Span columns = spans[grid.height + column];
      const bool empty = rows.empty() || columns.empty();
      auto best = filled<kWidth>(empty ? blank : static_cast<W>(-HUGE_VAL));
      auto where = filled<kWidth>(empty ? kNoPixel : rows.begin * map_width + columns.begin);
      scan(map, rows, columns, best, where);
      if (kWithArgmax) store(winners + column * argmax.stride_x, where);
      emit(best);
    }
  }

  template <int kWidth, typename T>
  __device__ __forceinline__ void scan(const Channels<T, kWidth>& map, Span rows, Span columns,
                                       Vec<W, kWidth>& best, Vec<int32_t, kWidth>& where) const {
    constexpr int kLoads = tuning::kForwardLoads;
#pragma unroll 1
    for (int y = rows.begin; y < rows.end; ++y) {
#pragma unroll 1
      for (int x = columns.begin; x < columns.end; x += kLoads) {
        Vec<T, kWidth> values[kLoads];
#pragma unroll
        for (int i = 0; i < kLoads; ++i) {
          values[i] = map.read_if(x + i < columns.end, y, x + i);
        }
#pragma unroll
        for (int i = 0; i < kLoads; ++i) {
          if (x + i >= columns.end) break;
#pragma unroll
          for (int c = 0; c < kWidth; ++c) {
            const W value = widen(values[i].at[c]);
            const bool wins = replaces_maximum(value, best.at[c]);
            best.at[c] = wins ? value : best.at[c];
            where.at[c] = wins ? y * map_width + x + i : where.at[c];
          }
        }
      }
    }
  }
};

}  // namespace

void solve(const RoiPoolForward& problem, Context& context) {
  const int width = problem.features.maps[0].width;
  visit_floating(problem.dtype, [&](auto value) {
    using T = decltype(value);
    if (problem.argmax.data) {
      run_forward<T>(problem, MaxPooler<Wide<T>, true>{problem.grid, width, problem.argmax},
                     context);
    } else {
      run_forward<T>(problem, MaxPooler<Wide<T>, false>{problem.grid, width, {}}, context);
    }
  });
}

}  // namespace detection_ops::cuda
