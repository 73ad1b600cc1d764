// ROIAlign's forward pass: a Pooler (see pooler.cuh), with a table of taps.
#include "cuda/roi/forward/dispatch.cuh"

namespace detection_ops::cuda {
namespace {

// The taps of one row of bins, in registers.
template <int kCount, typename T, int kWidth>
class Rows {
 public:
  using W = Wide<T>;

  __device__ __forceinline__ Rows(const NhwcReader<T, kWidth>& map, const Tap<W>* taps) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const Tap<W> tap = taps[i];
      rows_[i] = map.moved_to(0, tap.pixel);
      weights_[i] = tap.weight;
    }
  }

  // Adds a bin's `count` columns to `sum`, several at a time to keep more loads in flight.
  __device__ __forceinline__ void operator()(const Tap<W>* columns, int count,
                                             Vec<W, kWidth>& sum) {
    if (kCount == 2 && count == 2) return add_cached(columns, sum);
    if (kCount < 4 && count == 3) return add<3>(columns, sum);
#pragma unroll 1
    for (; count >= 2; count -= 2, columns += 2) add<2>(columns, sum);
    if (count > 0) add<1>(columns, sum);
  }

 private:
  template <int kColumns>
  __device__ __forceinline__ void reduce_rows(const Tap<W> (&columns)[kColumns],
                                              Vec<W, kWidth> (&reduced)[kColumns]) const {
    Vec<T, kWidth> values[kColumns][kCount];
#pragma unroll
    for (int x = 0; x < kColumns; ++x) {
#pragma unroll
      for (int y = 0; y < kCount; ++y) values[x][y] = rows_[y].read_if(true, 0, columns[x].pixel);
    }
#pragma unroll
    for (int x = 0; x < kColumns; ++x) {
      reduced[x] = {};
#pragma unroll
      for (int y = 0; y < kCount; ++y) axpy(reduced[x], weights_[y], widen_words(values[x][y]));
    }
  }

  template <int kColumns>
  __device__ __forceinline__ void add(const Tap<W>* taps, Vec<W, kWidth>& sum) const {
    Tap<W> columns[kColumns];
#pragma unroll
    for (int x = 0; x < kColumns; ++x) columns[x] = taps[x];
    Vec<W, kWidth> reduced[kColumns];
    reduce_rows(columns, reduced);
#pragma unroll
    for (int x = 0; x < kColumns; ++x) axpy(sum, columns[x].weight, reduced[x]);
  }

  // Where bins are smaller than pixels, most have the same two columns as the bin before.
  __device__ __forceinline__ void add_cached(const Tap<W>* taps, Vec<W, kWidth>& sum) {
    const Tap<W> columns[2] = {taps[0], taps[1]};
    if (columns[0].pixel != cached_pixels_[0] || columns[1].pixel != cached_pixels_[1]) {
      reduce_rows(columns, cached_);
      cached_pixels_[0] = columns[0].pixel;
      cached_pixels_[1] = columns[1].pixel;
    }
#pragma unroll
    for (int x = 0; x < 2; ++x) axpy(sum, columns[x].weight, cached_[x]);
  }

  int cached_pixels_[2] = {-1, -1};
  Vec<W, kWidth> cached_[2] = {};
  NhwcReader<T, kWidth> rows_[kCount];
  W weights_[kCount];
};

// The table is a TapRun for each row and each column of bins, then the columns' taps, then the
// rows'. Both take the same room, and places count in that unit. An ROI with more columns than taps
// skips some, so there its taps are the list of columns.
template <typename W>
struct AlignPooler {
  template <int kWidth>
  using Partial = Vec<W, kWidth>;

  static constexpr int kMinBlocksPerSm = tuning::kAlignMinBlocksPerSm;

  struct alignas(Tap<W>) TapRun {
    uint32_t first;
    int count;
  };

  AlignGrid grid;

  PoolerLimits limits(const View4d& maps) const {
    const int64_t places = runs() + grid.max_taps(maps);
    if (places > UINT32_MAX) {
      throw std::length_error(
          "roi_align: a map's height and width must add up to under 2^32 - 2^18");
    }
    return {places * int64_t{sizeof(Tap<W>)},
            static_cast<int>(min(column_taps(maps.width), maps.width))};
  }

  __device__ __forceinline__ Columns columns(const Roi& roi, int width) const {
    return columns_in(grid.columns(roi, width).footprint(), width);
  }

  __device__ __forceinline__ void prepare(char* table, int line, const Roi& roi, int height,
                                          int width) const {
    auto* taps = reinterpret_cast<Tap<W>*>(table);
    const bool vertical = line < grid.height;
    const int bin = vertical ? line : line - grid.height;
    const AlignAxis axis = grid.axis(vertical, roi, vertical ? height : width);
    if (!vertical && columns_in(axis.footprint(), width).first == Columns::kListed) {
      // The places that this bin leaves empty are read as columns too.
      const int places = 2 * grid.sampling_ratio;
      for (int place = 0; place < places; ++place) taps[runs() + bin * places + place] = {0, 0};
    }
    const int64_t base = runs() + (vertical ? column_taps(width) : 0);
    TapRun run = {0, 0};
    axis.for_each_tap<W>(bin, [&](int pixel, W weight) {
      if (run.count == 0) run.first = static_cast<uint32_t>(base + axis.offset_of(bin, pixel));
      taps[run.first + run.count++] = {pixel, weight};
    });
    reinterpret_cast<TapRun*>(table)[line] = run;
  }

  // Most rows of bins have two to four taps, which then stay in registers for the whole run.
  template <int kWidth, typename T, typename Emit>
  __device__ __forceinline__ void pool(const char* table, const NhwcReader<T, kWidth>& map,
                                       const Bin& first, int end, W fill, const Emit& emit) const {
    const auto walk = [&](auto add_columns) {
#pragma unroll 1
      for (int column = first.column; column < end; ++column) {
        const TapRun run = runs_in(table)[grid.height + column];
        Vec<W, kWidth> sum = splat<kWidth>(fill);
        add_columns(taps_in(table) + run.first, run.count, sum);
        emit(sum);
      }
    };
    const TapRun rows = runs_in(table)[first.row];
    const Tap<W>* taps = taps_in(table) + rows.first;
    if (rows.count == 2) return walk(Rows<2, T, kWidth>(map, taps));
    if (rows.count == 3) return walk(Rows<3, T, kWidth>(map, taps));
    if (rows.count == 4) return walk(Rows<4, T, kWidth>(map, taps));
    walk([&](const Tap<W>* columns, int count, Vec<W, kWidth>& sum) {
#pragma unroll 1
      for (int i = 0; i < count; ++i) {
        const Tap<W> x = columns[i];
        const auto read = [&](bool wanted, int y) { return map.read_if(wanted, y, x.pixel); };
        axpy(sum, x.weight, vertical_pass<kWidth>(table, first.row, read));
      }
    });
  }

  __device__ __forceinline__ int pixel_of(const char* table, Columns columns, int slot) const {
    return columns.first == Columns::kListed ? taps_in(table)[runs() + slot].pixel
                                             : columns.first + slot;
  }

  template <int kWidth, int kLoads = tuning::kForwardLoads<kWidth>, typename Read>
  __device__ __forceinline__ Partial<kWidth> vertical_pass(const char* table, int row,
                                                           const Read& read) const {
    const TapRun run = runs_in(table)[row];
    const Tap<W>* taps = taps_in(table) + run.first;
    Partial<kWidth> sum = {};
#pragma unroll 1
    for (int left = run.count; left > 0; left -= kLoads, taps += kLoads) {
      W weights[kLoads];
      decltype(read(true, 0)) values[kLoads];
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        const Tap<W> tap = i < left ? taps[i] : Tap<W>{};
        weights[i] = tap.weight;
        values[i] = read(i < left, tap.pixel);
      }
#pragma unroll
      for (int i = 0; i < kLoads; ++i) axpy(sum, weights[i], values[i]);
    }
    return sum;
  }

  template <int kWidth, typename CellAt>
  __device__ __forceinline__ Vec<W, kWidth> horizontal_pass(const char* table, Columns columns,
                                                            const Bin& bin,
                                                            const CellAt& partial_at,
                                                            W fill) const {
    const TapRun run = runs_in(table)[grid.height + bin.column];
    Vec<W, kWidth> sum = splat<kWidth>(fill);
#pragma unroll 1
    for (uint32_t place = run.first; place < run.first + run.count; ++place) {
      const Tap<W> tap = taps_in(table)[place];
      const int slot =
          columns.first == Columns::kListed ? place - runs() : tap.pixel - columns.first;
      axpy(sum, tap.weight, partial_at(slot));
    }
    return sum;
  }

  template <typename T>
  __device__ __forceinline__ W pool_directly(const Roi& roi, const View4d& maps, const Bin& bin,
                                             W fill) const {
    const AlignAxis rows = grid.rows(roi, maps.height);
    // A short column's taps are kept, as working them out takes longer than using them.
    constexpr int kKept = 8;
    Tap<W> kept[kKept];
    const bool keeps = rows.max_bin_pixels() <= kKept;
    int count = 0;
    if (keeps) rows.for_each_tap<W>(bin.row, [&](int y, W down) { kept[count++] = {y, down}; });

    W sum = fill;
    grid.columns(roi, maps.width).template for_each_tap<W>(bin.column, [&](int x, W across) {
      const T* column = maps.at<T>(roi.image, bin.channel, 0, x);
      W partial = 0;
      const auto add = [&](int y, W down) {
        partial = fma(down, widen(column[y * maps.stride_y]), partial);
      };
      if (!keeps) rows.for_each_tap<W>(bin.row, add);
#pragma unroll 2
      for (int i = 0; i < count; ++i) add(kept[i].pixel, kept[i].weight);
      sum = fma(across, partial, sum);
    });
    return sum;
  }

 private:
  OPS_INLINE int64_t column_taps(int width) const {
    return AlignAxis::max_taps(grid.width, grid.sampling_ratio, width);
  }

  __device__ __forceinline__ Columns columns_in(Span footprint, int width) const {
    const int64_t taps = column_taps(width);
    return taps < footprint.size() ? Columns{Columns::kListed, static_cast<int>(taps)}
                                   : Columns{footprint.begin, footprint.size()};
  }

  OPS_INLINE int runs() const { return grid.height + grid.width; }

  __device__ __forceinline__ const TapRun* runs_in(const char* table) const {
    return reinterpret_cast<const TapRun*>(table);
  }

  __device__ __forceinline__ const Tap<W>* taps_in(const char* table) const {
    return reinterpret_cast<const Tap<W>*>(table);
  }
};

}  // namespace

void solve(const RoiAlignForward& problem, Context& context) {
  visit_floating(problem.dtype, [&](auto value) {
    using T = decltype(value);
    run_forward<T>(problem, AlignPooler<Wide<T>>{problem.grid},
                   tuning::kAlignTransposeMaxPixelsPerRoi<T>, context);
  });
}

}  // namespace detection_ops::cuda
