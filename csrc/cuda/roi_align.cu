// ROIAlign's forward pass: forward.cuh, with a table of taps.
#include "cuda/forward.cuh"

namespace detection_ops::cuda {
namespace {

// The table is a TapRun for each row and each column of bins, then the taps of each axis.
template <typename W>
struct Aligner {
  struct alignas(8) TapRun {
    uint32_t first;
    int count;
  };

  AlignGrid grid;

  int64_t table_bytes(const Maps& maps) const {
    return taps_offset() + grid.most_taps(maps) * int64_t{sizeof(Tap<W>)};
  }

  __device__ __forceinline__ void prepare(char* table, const Roi& roi, int height,
                                          int width) const {
    auto* runs = reinterpret_cast<TapRun*>(table);
    auto* taps = reinterpret_cast<Tap<W>*>(table + taps_offset());
    for (int i = threadIdx.x; i < grid.height + grid.width; i += blockDim.x) {
      const bool vertical = i < grid.height;
      const int bin = vertical ? i : i - grid.height;
      const AlignAxis axis = grid.axis(vertical, roi, vertical ? height : width);
      const int64_t base =
          vertical ? 0 : AlignAxis::most_taps(grid.height, grid.sampling_ratio, height);
      TapRun run = {0, 0};
      axis.for_each_tap<W>(bin, [&](int pixel, W weight) {
        if (run.count == 0) run.first = static_cast<uint32_t>(base + axis.place_of(bin, pixel));
        taps[run.first + run.count++] = {pixel, weight};
      });
      runs[i] = run;
    }
  }

  // Blends the rows of each column of pixels first. The last two blends are kept, since the next
  // bin usually needs them too: when bins are smaller than pixels, most bins load nothing.
  template <int kWidth, typename T, typename Emit>
  __device__ __forceinline__ void pool(const char* table, const Channels<T, kWidth>& map,
                                       const BinRun& run, W blank, const Emit& emit) const {
    const auto* runs = reinterpret_cast<const TapRun*>(table);
    const auto* taps = reinterpret_cast<const Tap<W>*>(table + taps_offset());
    const TapRun rows = runs[run.row];
    const Batch first_rows(taps + rows.first, rows.count);
    Vec<W, kWidth> older = {};
    Vec<W, kWidth> newer = {};
    int older_pixel = -1;
    int newer_pixel = -1;
#pragma unroll 1
    for (int column = run.columns.begin; column < run.columns.end; ++column) {
      const TapRun columns = runs[grid.height + column];
      Vec<W, kWidth> sum = filled<kWidth>(blank);
#pragma unroll 1
      for (int i = 0; i < columns.count; ++i) {
        const Tap<W> x = taps[columns.first + i];
        if (x.pixel == older_pixel) {
          add_scaled(sum, x.weight, older);
          continue;
        }
        if (x.pixel != newer_pixel) {
          older = newer;
          older_pixel = newer_pixel;
          newer = {};
          newer_pixel = x.pixel;
          first_rows.add_to(newer, map, x.pixel);
#pragma unroll 1
          for (int done = kLoads; done < rows.count; done += kLoads) {
            Batch(taps + rows.first + done, rows.count - done).add_to(newer, map, x.pixel);
          }
        }
        add_scaled(sum, x.weight, newer);
      }
      emit(sum);
    }
  }

 private:
  static constexpr int kLoads = tuning::kForwardLoads;

  // Up to kLoads taps of a row of bins, in registers.
  struct Batch {
    Tap<W> rows[kLoads];

    __device__ __forceinline__ Batch(const Tap<W>* taps, int count) {
#pragma unroll
      for (int i = 0; i < kLoads; ++i) rows[i] = i < count ? taps[i] : Tap<W>{};
    }

    template <int kWidth, typename T>
    __device__ __forceinline__ void add_to(Vec<W, kWidth>& sum, const Channels<T, kWidth>& map,
                                           int x) const {
      Vec<T, kWidth> values[kLoads];
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        values[i] = map.read_if(rows[i].weight != 0, rows[i].pixel, x);
      }
#pragma unroll
      for (int i = 0; i < kLoads; ++i) add_scaled(sum, rows[i].weight, values[i]);
    }
  };

  OPS_INLINE int taps_offset() const {
    return ceil_div(grid.height + grid.width, 2) * 2 * int{sizeof(TapRun)};
  }
};

}  // namespace

void solve(const RoiAlignForward& problem, Context& context) {
  visit_floating(problem.dtype, [&](auto value) {
    using T = decltype(value);
    run_forward<T>(problem, Aligner<Wide<T>>{problem.grid}, context);
  });
}

}  // namespace detection_ops::cuda
