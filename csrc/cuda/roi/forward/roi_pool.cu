// ROIPool's forward pass: a Pooler (see pooler.cuh), with a table of bin edges.
#include "cuda/roi/forward/dispatch.cuh"

namespace detection_ops::cuda {
namespace {

// The table is the pixels of each row of bins, then of each column.
template <typename W>
struct MaxPooler {
  // Rows break ties between columns, which shows in the values too: -0.0 ties with 0.0.
  template <int kWidth>
  struct Partial {
    Vec<W, kWidth> best;
    Vec<int, kWidth> rows;
  };

  static constexpr int kMinBlocksPerSm = tuning::kPoolMinBlocksPerSm;

  PoolGrid grid;
  int map_width;
  View4d argmax;

  PoolerLimits limits(const View4d& maps) const {
    return {(grid.height + grid.width) * int64_t{sizeof(Span)}, maps.width};
  }

  __device__ __forceinline__ Columns columns(const Roi& roi, int width) const {
    const Span footprint = grid.columns(roi, width).footprint();
    return {footprint.begin, footprint.size()};
  }

  __device__ __forceinline__ void prepare(char* table, int line, const Roi& roi, int height,
                                          int width) const {
    const bool vertical = line < grid.height;
    const PoolAxis axis = grid.axis(vertical, roi, vertical ? height : width);
    reinterpret_cast<Span*>(table)[line] = axis.pixels_of(vertical ? line : line - grid.height);
  }

  template <int kWidth, typename T, typename Emit>
  __device__ __forceinline__ void pool(const char* table, const NhwcReader<T, kWidth>& map,
                                       const Bin& first, int end, W fill, const Emit& emit) const {
    const auto* spans = reinterpret_cast<const Span*>(table);
    const Span rows = spans[first.row];
    // Without the argmax, the compiler drops the work on `where`.
    const auto walk = [&](const auto& keep) {
#pragma unroll 1
      for (int column = first.column; column < end; ++column) {
        const Span columns = spans[grid.height + column];
        const bool empty = rows.empty() || columns.empty();
        auto best = splat<kWidth>(empty ? fill : static_cast<W>(-HUGE_VAL));
        auto where = splat<kWidth>(empty ? kNoPixel : rows.begin * map_width + columns.begin);
        scan(map, rows, columns, best, where);
        keep(column, where);
        emit(best);
      }
    };
    using Where = Vec<int32_t, kWidth>;
    if (!argmax.data) return walk([](int /*column*/, const Where& /*where*/) {});
    int32_t* winners = argmax.at<int32_t>(first.roi, first.channel, first.row);
    walk([&](int column, const Where& where) { store(winners + column * argmax.stride_x, where); });
  }

  __device__ __forceinline__ int pixel_of(const char* /*table*/, Columns columns, int slot) const {
    return columns.first + slot;
  }

  template <int kWidth, int kLoads = tuning::kForwardLoads<kWidth>, typename Read>
  __device__ __forceinline__ Partial<kWidth> vertical_pass(const char* table, int row,
                                                           const Read& read) const {
    const Span rows = reinterpret_cast<const Span*>(table)[row];
    Partial<kWidth> partial = {splat<kWidth>(static_cast<W>(-HUGE_VAL)), splat<kWidth>(rows.begin)};
#pragma unroll 1
    for (int y = rows.begin; y < rows.end; y += kLoads) {
      decltype(read(true, 0)) values[kLoads];
#pragma unroll
      for (int i = 0; i < kLoads; ++i) values[i] = read(y + i < rows.end, y + i);
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
#pragma unroll
        for (int c = 0; c < kWidth; ++c) {
          const W value = widen(values[i].at[c]);
          const bool wins = (y + i < rows.end) & replaces_maximum(value, partial.best.at[c]);
          partial.best.at[c] = wins ? value : partial.best.at[c];
          partial.rows.at[c] = wins ? y + i : partial.rows.at[c];
        }
      }
    }
    return partial;
  }

  template <int kWidth, typename CellAt>
  __device__ __forceinline__ Vec<W, kWidth> horizontal_pass(const char* table, Columns columns,
                                                            const Bin& bin,
                                                            const CellAt& partial_at,
                                                            W fill) const {
    const auto* spans = reinterpret_cast<const Span*>(table);
    const Span xs = spans[grid.height + bin.column];
    Vec<W, kWidth> best = splat<kWidth>(fill);
    Vec<int32_t, kWidth> where = splat<kWidth>(kNoPixel);
    if (!spans[bin.row].empty() && !xs.empty()) {
      const Partial<kWidth> first = partial_at(xs.begin - columns.first);
      best = first.best;
#pragma unroll
      for (int c = 0; c < kWidth; ++c) where.at[c] = first.rows.at[c] * map_width + xs.begin;
#pragma unroll 1
      for (int x = xs.begin + 1; x < xs.end; ++x) {
        const Partial<kWidth> partial = partial_at(x - columns.first);
#pragma unroll
        for (int c = 0; c < kWidth; ++c) {
          // The rule is for pixels taken in row-major order, in which either may come first.
          const int32_t pixel = partial.rows.at[c] * map_width + x;
          const bool later = pixel > where.at[c];
          const bool wins = (later & replaces_maximum(partial.best.at[c], best.at[c])) |
                            (!later & !replaces_maximum(best.at[c], partial.best.at[c]));
          best.at[c] = wins ? partial.best.at[c] : best.at[c];
          where.at[c] = wins ? pixel : where.at[c];
        }
      }
    }
    if (argmax.data) {
      const StridedAccessor<int32_t, kWidth> winners(argmax, bin.roi);
      winners.write(winners.offset(bin.channel, bin.row, bin.column), where);
    }
    return best;
  }

  // The warp takes its large bins together, one after another.
  template <typename T>
  __device__ __forceinline__ W pool_directly(const Roi& roi, const View4d& maps, const Bin& bin,
                                             W fill) const {
    const Region<T> own = {maps.at<T>(roi.image, bin.channel),
                           grid.rows(roi, maps.height).pixels_of(bin.row),
                           grid.columns(roi, maps.width).pixels_of(bin.column)};
    const bool large = own.pixels() > tuning::kDirectMaxThreadPixels;
    Maximum found = {fill, kNoPixel};
    if (own.pixels() > 0 && !large) found = scan_strided(own, maps, 0, 1);
    for (unsigned lanes = ballot(large); lanes != 0; lanes &= lanes - 1) {
      const Maximum part =
          scan_strided(shuffle(own, lowest_bit(lanes)), maps, lane_id(), kWarpSize);
      const Maximum all = warp_reduce(part, [](Maximum a, Maximum b) {
        const Maximum earlier = a.pixel < b.pixel ? a : b;
        const Maximum later = a.pixel < b.pixel ? b : a;
        return replaces_maximum(later.value, earlier.value) ? later : earlier;
      });
      if (lane_id() == lowest_bit(lanes)) found = all;
    }
    if (argmax.data) *argmax.at<int32_t>(bin.roi, bin.channel, bin.row, bin.column) = found.pixel;
    return found.value;
  }

 private:
  template <typename T>
  struct Region {
    const T* plane;
    Span rows;
    Span columns;

    __device__ __forceinline__ int pixels() const { return rows.size() * columns.size(); }
  };

  struct Maximum {
    W value;
    int32_t pixel;
  };

  // Takes every `step`-th pixel in row-major order, from `first` on.
  template <typename T>
  __device__ __forceinline__ Maximum scan_strided(const Region<T>& bin, const View4d& maps,
                                                  int first, int step) const {
    const int width = bin.columns.size();
    Maximum best = {static_cast<W>(-HUGE_VAL), bin.rows.begin * map_width + bin.columns.begin};
    int y = bin.rows.begin + first / width;
    int x = bin.columns.begin + first % width;
#pragma unroll 4
    for (int left = ceil_div(bin.pixels() - first, step); left > 0; --left) {
      const W value = widen(load_if<1>(true, bin.plane + maps.offset(0, 0, y, x)).at[0]);
      if (replaces_maximum(value, best.value)) best = {value, y * map_width + x};
      x += step % width;
      y += step / width + (x >= bin.columns.end ? 1 : 0);
      x -= x >= bin.columns.end ? width : 0;
    }
    return best;
  }

  // Takes the bin's pixels in row-major order, four columns at a time. The last four may overlap
  // those before, as a pixel seen again changes nothing.
  template <int kWidth, typename T>
  __device__ __forceinline__ void scan(const NhwcReader<T, kWidth>& map, Span rows, Span columns,
                                       Vec<W, kWidth>& best, Vec<int32_t, kWidth>& where) const {
    if (columns.size() == 1) return scan_down<1>(map, rows, columns.begin, best, where);
    if (columns.size() == 2) return scan_down<2>(map, rows, columns.begin, best, where);
    if (columns.size() == 3) return scan_down<3>(map, rows, columns.begin, best, where);
#pragma unroll 1
    for (int y = rows.begin; y < rows.end; ++y) {
#pragma unroll 1
      for (int x = columns.begin; x < columns.end; x += 4) {
        take<4>(map, y, min(x, columns.end - 4), best, where);
      }
    }
  }

  template <int kColumns, int kWidth, typename T>
  __device__ __forceinline__ void scan_down(const NhwcReader<T, kWidth>& map, Span rows, int x,
                                            Vec<W, kWidth>& best,
                                            Vec<int32_t, kWidth>& where) const {
#pragma unroll 1
    for (int y = rows.begin; y < rows.end; ++y) take<kColumns>(map, y, x, best, where);
  }

  template <int kColumns, int kWidth, typename T>
  __device__ __forceinline__ void take(const NhwcReader<T, kWidth>& map, int y, int x,
                                       Vec<W, kWidth>& best, Vec<int32_t, kWidth>& where) const {
    Vec<T, kWidth> values[kColumns];
#pragma unroll
    for (int i = 0; i < kColumns; ++i) values[i] = map.read_if(true, y, x + i);
#pragma unroll
    for (int i = 0; i < kColumns; ++i) {
#pragma unroll
      for (int c = 0; c < kWidth; ++c) {
        const W value = widen(values[i].at[c]);
        const bool wins = replaces_maximum(value, best.at[c]);
        best.at[c] = wins ? value : best.at[c];
        where.at[c] = wins ? y * map_width + x + i : where.at[c];
      }
    }
  }
};

}  // namespace

void solve(const RoiPoolForward& problem, Context& context) {
  const int width = problem.features.maps[0].width;
  visit_floating(problem.dtype, [&](auto value) {
    using T = decltype(value);
    run_forward<T>(problem, MaxPooler<Wide<T>>{problem.grid, width, problem.argmax},
                   tuning::kPoolTransposeMaxPixelsPerRoi, context);
  });
}

}  // namespace detection_ops::cuda
