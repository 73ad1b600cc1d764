// Each pixel gathers from the samples in its four cells, in an order that the inputs alone decide.
//
//   stable radix sort by cell   | a a | b b b b b b b b b b b b b | c | d d d |
//   pieces, of equal length             ^       ^       ^       ^
//   partial sums                      [ 4 x D ][ 4 x D ][ 4 x D ][ ]
//
// A pixel reads the samples of a sparse cell itself, so each of their rows is read four times. A
// crowded cell is first reduced to a sum for each corner, a piece at a time. That reads its rows
// once, and bounds a pixel's work wherever the samples fall. A piece starts in one cell only, so it
// needs one partial sum. Those of a very crowded cell are added up in runs, in place.
#include "cuda/common/workspace.h"
#include "cuda/deform/map_gradient.cuh"

namespace detection_ops::cuda {
namespace {

using tuning::kPieceSamples;
using tuning::kPiecesPerRun;

// Rows in flight for each lane. A group has at least this many lanes.
constexpr int kUnroll = 4;

struct SortedSamples {
  KeyedItems<uint32_t> cells;
  int count;
  const void* weights;
  Vec<int, 2>* cell_spans;  // zeros for an empty cell, and for one that is outside
  void* partials;           // [pieces, 4, channels]
  FastDivmod by_cells_per_map;
  FastDivmod by_heads;
  FastDivmod by_points_per_row;
  int rows_per_map;
  int first_image;

  __device__ __forceinline__ Span span_of(int cell, bool exists = true) const {
    const Vec<int, 2> span = load_if<2>(exists, cell_spans[cell].at);
    return {span.at[0], span.at[1]};
  }

  __device__ __forceinline__ int item_at(int position) const {
    return __ldg(cells.items + position);
  }

  // Within its image.
  __device__ __forceinline__ int row_of(int item, int map) const {
    return by_points_per_row.divmod(item).quotient - map * rows_per_map;
  }

  template <typename W>
  __device__ __forceinline__ const W* weights_of(int item) const {
    return static_cast<const W*>(weights) + int64_t{4} * item;
  }

  template <typename W>
  __device__ __forceinline__ W* partial(int piece, int corner, int channels) const {
    return static_cast<W*>(partials) + int64_t{piece * 4 + corner} * channels;
  }
};

// The pieces that hold a cell's sums. There are none if it is sparse.
__device__ __forceinline__ Span pieces_of(Span cell) {
  if (cell.size() < tuning::kCrowdedSamples) return {0, 0};
  return {static_cast<int>(ceil_div<unsigned>(cell.begin, kPieceSamples)),
          static_cast<int>(ceil_div<unsigned>(cell.end, kPieceSamples))};
}

// The rows that the lanes from rank `first` have looked up.
__device__ __forceinline__ Vec<int, kUnroll> next_rows(int own_row, int first, LaneGroup lanes) {
  Vec<int, kUnroll> rows;
#pragma unroll
  for (int i = 0; i < kUnroll; ++i) rows.at[i] = lanes.broadcast(own_row, first + i);
  return rows;
}

__global__ void cell_spans_kernel(SortedSamples sorted) {
  const int position = blockIdx.x * blockDim.x + threadIdx.x;
  if (position >= sorted.count) return;
  const uint32_t* keys = sorted.cells.keys;
  const uint32_t cell = keys[position];
  const bool begins = position == 0 || keys[position - 1] != cell;
  const bool ends = position + 1 == sorted.count || keys[position + 1] != cell;
  if (sorted.by_cells_per_map.divmod(static_cast<int>(cell) + 1).remainder == 0) return;
  if (begins) sorted.cell_spans[cell].at[0] = position;
  if (ends) sorted.cell_spans[cell].at[1] = position + 1;
}

// A lane group takes a piece. The first of a cell also takes the samples before it.
template <typename T, int kWidth>
__global__ void __launch_bounds__(kMaxRowThreads / 4)
    piece_sums_kernel(const __grid_constant__ Sampling sampling,
                      const __grid_constant__ SortedSamples sorted, LaneGroup lanes,
                      const T* grad_rows) {
  using W = Wide<T>;
  const int piece = (blockIdx.x * blockDim.x + threadIdx.x) >> lanes.size_log2;
  const int start = piece * kPieceSamples;
  const auto cell = static_cast<int>(sorted.cells.keys[min(start, sorted.count - 1)]);
  const Span all = sorted.span_of(cell);
  const Span pieces = pieces_of(all);
  const bool crowded = piece >= pieces.begin && piece < pieces.end;
  const int begin = piece == pieces.begin ? all.begin : start;
  const int size = crowded ? min(start + kPieceSamples, all.end) - begin : 0;

  const int own_channel = (blockIdx.y * lanes.size() + lanes.rank()) * kWidth;
  const int channel = min(own_channel, sampling.channels - kWidth);
  const int map = sorted.by_cells_per_map.divmod(cell).quotient;
  const auto [image, head] = sorted.by_heads.divmod(map);
  const StridedRows<T, kWidth> rows(
      grad_rows + sampling.rows_offset({sorted.first_image + image, head, 0}, channel),
      sampling.row_stride());

  Vec<W, kWidth> sums[4] = {};
  int item = lanes.rank() < size ? sorted.item_at(begin + lanes.rank()) : 0;
  for (int first = 0; warp_any(first < size); first += lanes.size()) {
    int own_row = -1;
    Vec<W, 4> own_weights = splat<4>(no_weight<W>());
    if (first + lanes.rank() < size) {
      own_row = sorted.row_of(item, map);
      own_weights = load_words_if<4>(true, sorted.weights_of<W>(item));
    }
    if (const int next = first + lanes.size() + lanes.rank(); next < size) {
      item = sorted.item_at(begin + next);
    }
    for (int step = 0; step < lanes.size() && warp_any(first + step < size); step += kUnroll) {
      const auto values = rows.load(next_rows(own_row, step, lanes));
#pragma unroll
      for (int i = 0; i < kUnroll; ++i) {
        const Vec<W, 4> weights = lanes.broadcast(own_weights, step + i);
        const Vec<W, kWidth> wide = widen_words(values.at[i]);
#pragma unroll
        for (int corner = 0; corner < 4; ++corner) {
          if (is_weight(weights.at[corner])) axpy(sums[corner], weights.at[corner], wide);
        }
      }
    }
  }
  if (!crowded || channel != own_channel) return;
#pragma unroll
  for (int corner = 0; corner < 4; ++corner) {
    store_words(sorted.partial<W>(piece, corner, sampling.channels) + channel, sums[corner]);
  }
}

// Adds to the first piece of each whole run within a cell the rest of that run.
template <typename W>
__global__ void run_sums_kernel(SortedSamples sorted, int runs, int channels) {
  for_own_item(runs, 4 * channels, [&](int64_t, int run, int element) {
    const int first = run * kPiecesPerRun;
    const auto cell = static_cast<int>(sorted.cells.keys[first * kPieceSamples]);
    if (first + kPiecesPerRun > pieces_of(sorted.span_of(cell)).end) return;
    W sum = 0;
#pragma unroll 8
    for (int i = 0; i < kPiecesPerRun; ++i) {
      sum += sorted.partial<W>(first + i, 0, channels)[element];
    }
    sorted.partial<W>(first, 0, channels)[element] = sum;
  });
}

// The samples that have a pixel as each corner.
struct Cells {
  Span at[4] = {};

  // At the left edge, these include cells at the right edge, which lack those corners.
  __device__ __forceinline__ void load(const SortedSamples& sorted, int map, int pixel,
                                       const Level& level) {
    const int own = map * sorted.by_cells_per_map.value() + pixel;
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
      const int back = corner / 2 * level.width + corner % 2;
      at[corner] = sorted.span_of(own - back, pixel - back >= level.first_pixel);
    }
  }

  __device__ __forceinline__ bool empty() const {
    return (at[0].end | at[1].end | at[2].end | at[3].end) == 0;
  }
};

// Adds the partial sums of the crowded `cells`, and empties those.
template <typename W, int kWidth>
__device__ __forceinline__ void add_crowded(Vec<W, kWidth>& sum, Cells& cells,
                                            const SortedSamples& sorted, int channel,
                                            int channels) {
  Span pieces[4];
  bool more = false;
#pragma unroll
  for (int corner = 0; corner < 4; ++corner) {
    pieces[corner] = pieces_of(cells.at[corner]);
    if (!pieces[corner].empty()) cells.at[corner] = {0, 0}, more = true;
  }
  while (more) {
    more = false;
    Vec<W, kWidth> partials[4];
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
      Span& left = pieces[corner];
      partials[corner] = load_words_if<kWidth>(
          !left.empty(), sorted.partial<W>(left.begin, corner, channels) + channel);
      const bool is_run = left.begin % kPiecesPerRun == 0 && left.size() >= kPiecesPerRun;
      left.begin += is_run ? kPiecesPerRun : 1;
      more |= !left.empty();
    }
#pragma unroll
    for (const auto& partial : partials) add(sum, partial);
  }
}

// Adds the samples of `cells`, as one list. Each lane looks one up, and then the group reads their
// rows. Every lane of the warp must make the call.
template <typename T, int kWidth>
__device__ __forceinline__ void add_sparse(Vec<Wide<T>, kWidth>& sum, const Cells& cells,
                                           const SortedSamples& sorted, int map,
                                           const StridedRows<T, kWidth>& rows, LaneGroup lanes) {
  using W = Wide<T>;
  int ends[4];
  int size = 0;
#pragma unroll
  for (int corner = 0; corner < 4; ++corner) ends[corner] = size += cells.at[corner].size();

  for (int first = 0; warp_any(first < size); first += lanes.size()) {
    int own_row = -1;
    W own_weight = 0;
    if (const int term = first + lanes.rank(); term < size) {
      int corner = 3;
      int shift = cells.at[3].end - ends[3];
#pragma unroll
      for (int i = 2; i >= 0; --i) {
        if (term < ends[i]) corner = i, shift = cells.at[i].end - ends[i];
      }
      const int item = sorted.item_at(term + shift);
      own_weight = __ldg(sorted.weights_of<W>(item) + corner);
      if (is_weight(own_weight)) own_row = sorted.row_of(item, map);
    }
    for (int step = 0; step < lanes.size() && warp_any(first + step < size); step += kUnroll) {
      const auto values = rows.load(next_rows(own_row, step, lanes));
#pragma unroll
      for (int i = 0; i < kUnroll; ++i) {
        axpy(sum, lanes.broadcast(own_weight, step + i), widen_words(values.at[i]));
      }
    }
  }
}

// A lane group takes a pixel.
template <typename T, int kWidth>
__global__ void __launch_bounds__(kMaxRowThreads, 1)
    gather_kernel(const __grid_constant__ Sampling sampling,
                  const __grid_constant__ SortedSamples sorted,
                  const __grid_constant__ RowGrid grid, const T* grad_rows, MapGradient gradient) {
  using W = Wide<T>;
  __shared__ LevelTable levels;
  levels.load(sampling.levels, sampling.pixels);
  const LaneGroup lanes = grid.lanes();
  const int own_channel = (blockIdx.y * lanes.size() + lanes.rank()) * kWidth;
  const int channel = min(own_channel, sampling.channels - kWidth);

  grid.for_each_place(levels, [&](Place place, bool owned) {
    const int map = (place.image - sorted.first_image) * sampling.heads + place.head;
    Cells cells;
    if (levels.is_valid()) cells.load(sorted, map, place.index, levels.of_pixel(place.index));
    const bool reached = !cells.empty();
    Vec<W, kWidth> sum = splat<kWidth>(levels.is_valid() ? W{0} : quiet_nan<W>());
    if (warp_any(reached)) {
      add_crowded(sum, cells, sorted, channel, sampling.channels);
      const StridedRows<T, kWidth> rows(grad_rows + sampling.rows_offset(place, channel),
                                        sampling.row_stride());
      add_sparse(sum, cells, sorted, map, rows, lanes);
    }

    // A chunk of a large convolution reaches few pixels.
    if (!owned || channel != own_channel || (gradient.adds && !reached)) return;
    const int64_t pixel = int64_t{place.image} * sampling.pixels + place.index;
    const int64_t offset =
        pixel * (sampling.heads * sampling.channels) + (place.head * sampling.channels + channel);
    if (gradient.wide) {
      W* to = static_cast<W*>(gradient.data) + offset;
      if (gradient.adds) add(sum, load_coherent(reinterpret_cast<const Vec<W, kWidth>*>(to)));
      store_words(to, sum);
    } else {
      store_words(static_cast<T*>(gradient.data) + offset, narrow_each<T>(sum));
    }
  });
}

int64_t samples_per_map(const Sampling& sampling) {
  return int64_t{sampling.queries} * sampling.points;
}

}  // namespace

MapGradientSolver::MapGradientSolver(const Sampling& sampling, const void* grad_rows,
                                     const MapGradient& gradient, Context& context)
    : sampling_(sampling),
      grad_rows_(grad_rows),
      gradient_(gradient),
      context_(context),
      most_images_(images_per_run(sampling.images, count_per_image())) {
  if (gradient.data == nullptr) return;
  const int64_t wide_bytes =
      sampling.maps.dtype == DType::kFloat64 ? sizeof(double) : sizeof(float);
  const int64_t weights_bytes = 4 * wide_bytes;
  const int64_t piece_bytes = weights_bytes * sampling.channels;
  const int64_t samples = sampling.heads * samples_per_map(sampling);
  const int64_t cells = sampling.heads * SampleList::cells_per_map(sampling);
  const int64_t image_bytes = samples * (4 * sizeof(int) + weights_bytes) +
                              samples / kPieceSamples * piece_bytes + cells * sizeof(*cell_spans_);
  const int64_t fitting = min(tuning::kScratchBytes / image_bytes, most_images_);
  const bool batched = most_images_ > 1 && variants::deform_batched_sort.choose(fitting > 1);
  most_images_ = batched ? static_cast<int>(max(fitting, 2)) : 1;

  const auto count = static_cast<int>(most_images_ * samples);
  sort_scratch_.bytes =
      sort_scratch_bytes<uint32_t>(count, sort_bits(most_images_ * sampling.heads));
  char* weights = nullptr;
  Workspace workspace;
  // These come first, to be aligned to cache lines.
  workspace.add(partials_, ceil_div(count, kPieceSamples) * piece_bytes);
  workspace.add(weights, count * weights_bytes);
  for (KeyedItems<uint32_t>* pairs : {&samples_.cells, &sort_scratch_.spare}) {
    workspace.add(pairs->keys, count);
    workspace.add(pairs->items, count);
  }
  workspace.add(cell_spans_, most_images_ * cells);
  workspace.add(sort_scratch_.memory, sort_scratch_.bytes);
  workspace.allocate(context);
  samples_.weights = weights;
}

int64_t MapGradientSolver::count_per_image() const {
  if (gradient_.data == nullptr) return int64_t{sampling_.heads} * sampling_.queries;
  // Clamped, so that the product cannot overflow.
  const int64_t samples = min(samples_per_map(sampling_), kMaxCount + 1);
  return sampling_.heads * max(samples, SampleList::cells_per_map(sampling_));
}

// The samples start in order of map, and the sort is stable. So it need only tell one map's cells
// apart to bring each cell's samples together. The bits left in its last pass are free.
int MapGradientSolver::sort_bits(int maps) const {
  constexpr int kBitsPerPass = 8;
  const auto cells = static_cast<int>(SampleList::cells_per_map(sampling_));
  return min(ceil_div(ceil_log2(cells), kBitsPerPass) * kBitsPerPass, ceil_log2(maps * cells));
}

void MapGradientSolver::solve(Span images) const {
  if (gradient_.data == nullptr) return;
  const int maps = images.size() * sampling_.heads;
  const auto count = static_cast<int>(maps * samples_per_map(sampling_));
  const auto cells_per_map = static_cast<int>(SampleList::cells_per_map(sampling_));
  const SortedSamples sorted = {
      sort_pairs(samples_.cells, count, sort_bits(maps), sort_scratch_, context_),
      count,
      samples_.weights,
      cell_spans_,
      partials_,
      FastDivmod(cells_per_map),
      FastDivmod(sampling_.heads),
      FastDivmod(static_cast<int>(samples_per_map(sampling_) / sampling_.rows)),
      static_cast<int>(sampling_.rows),
      images.begin};
  memset_zero(cell_spans_, int64_t{maps} * cells_per_map, context_);
  launch(cell_spans_kernel, context_, elementwise_config(count), sorted);

  visit_vectors(sampling_, {grad_rows_, gradient_.data}, [&](auto value, auto width) {
    using T = decltype(value);
    constexpr int kWidth = decltype(width)::value;
    const auto* grad_rows = static_cast<const T*>(grad_rows_);
    const RowGrid grid(sampling_, images, sampling_.pixels, kWidth, sizeof(T), kUnroll,
                       tuning::kGatherBlocks);
    const LaunchConfig by_pixel = grid.config(true, 0);
    const int pieces = ceil_div(count, kPieceSamples);
    const LaunchConfig by_piece = {ceil_div(pieces, tuning::kPieceThreads / grid.lanes().size()),
                                   by_pixel.blocks_y, tuning::kPieceThreads};
    launch(piece_sums_kernel<T, kWidth>, context_, by_piece, sampling_, sorted, grid.lanes(),
           grad_rows);
    const int runs = pieces / kPiecesPerRun;
    launch(run_sums_kernel<Wide<T>>, context_,
           elementwise_config(int64_t{runs} * 4 * sampling_.channels), sorted, runs,
           sampling_.channels);
    launch(gather_kernel<T, kWidth>, context_, by_pixel, sampling_, sorted, grid, grad_rows,
           gradient_);
  });
}

}  // namespace detection_ops::cuda
