// Each pixel gathers from the samples in its four cells, in an order that the inputs alone decide.
//
//   stable radix sort by cell   | a a | b b b b b b b b b b b b b | c | d d d |
//   pieces, of equal length             ^       ^       ^       ^
//   partial sums                      [ 4 x D ][ 4 x D ][ 4 x D ][ ]
//
// The samples of a sparse cell are read where they are needed, once for each row of its pixels. A
// crowded cell is first reduced to a sum for each corner, a piece at a time. That reads its samples
// once, and bounds a pixel's work wherever they fall. A piece starts in one cell only, so it needs
// one partial sum. Those of a very crowded cell are added up in runs, in place.
#include "cuda/deform/map_gradient.cuh"

namespace detection_ops::cuda {
namespace {

using tuning::kPieceSamples;
using tuning::kPiecesPerRun;
using tuning::kSumThreads;

// Blocks on a multiprocessor, which sets the registers. A lane holds four rows and kCorners sums.
template <typename T, int kWidth, int kCorners>
constexpr int kSumBlocks = (sizeof(T) * kWidth > 16 ? 8 : 10) - kCorners;

struct SortedSamples {
  KeyedItems<uint32_t> cells;
  int count;
  const void* weights;
  const Vec<int, 2>* cell_spans;
  void* partials;  // [pieces, 4, channels]
  FastDivmod by_cells_per_map;
  FastDivmod by_heads;
  FastDivmod by_points_per_row;
  FastDivmod by_rows_per_map;
  int first_image;

  __device__ __forceinline__ Span span_of(int cell, bool exists) const {
    const Vec<int, 2> span = load_if<2>(exists, cell_spans[cell].at);
    return {span.at[0], span.at[1]};
  }

  struct Cell {
    int map;
    Span span;  // empty for the samples outside the map
  };

  // The one in which `piece` starts.
  __device__ __forceinline__ Cell cell_of(int piece) const {
    const auto cell = static_cast<int>(cells.keys[min(piece * kPieceSamples, count - 1)]);
    const auto [map, pixel] = by_cells_per_map.divmod(cell);
    return {map, span_of(cell, pixel + 1 < by_cells_per_map.value())};
  }

  __device__ __forceinline__ Place place_of(int map, int index) const {
    const auto [image, head] = by_heads.divmod(map);
    return {static_cast<unsigned>(first_image + image), static_cast<unsigned>(head),
            static_cast<unsigned>(index)};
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

// Adds the samples `upper` and then `lower` to kCorners of their corners: the first ones
// for `upper`, and the last for `lower`. Each lane of a quad looks a sample up, and then the quad
// reads their rows. Every lane of the warp must make the call.
template <typename T, int kWidth, int kCorners>
__device__ __forceinline__ void add_samples(Vec<Wide<T>, kWidth> (&sums)[kCorners], Span upper,
                                            Span lower, const SortedSamples& sorted,
                                            const StridedRows<T, kWidth>& rows) {
  using W = Wide<T>;
  const int size = upper.size() + lower.size();
  const auto item_at = [&](int term) {
    const int position = term + (term < upper.size() ? upper.begin : lower.end - size);
    return load_if<1>(term < size, sorted.cells.items + position).at[0];
  };
  const auto broadcast = [](auto value, int lane) {
    return __shfl_sync(kFullMask, value, lane, kQuad);
  };

  int term = threadIdx.x % kQuad;
  int item = item_at(term);
  typename StridedRows<T, kWidth>::Bits values[kQuad] = {};
#pragma unroll 1
  for (; warp_any(term < size); term += kQuad) {
    const W* from =
        static_cast<const W*>(sorted.weights) + (term < upper.size() ? 0 : 4 - kCorners);
    Vec<W, kCorners> own_weights = splat<kCorners>(no_weight<W>());
    int own_row = -1;
    if (term < size) {
      own_weights = load_words_if<kCorners>(true, from + int64_t{4} * item);
      own_row =
          sorted.by_rows_per_map.divmod(sorted.by_points_per_row.divmod(item).quotient).remainder;
    }
#pragma unroll
    for (int i = 0; i < kQuad; ++i) {
      const int row = broadcast(own_row, i);
      rows.update_if(row >= 0, row, values[i]);
    }
    item = item_at(term + kQuad);
#pragma unroll
    for (int i = 0; i < kQuad; ++i) {
      const Vec<W, kWidth> wide = rows.widened(values[i]);
#pragma unroll
      for (int corner = 0; corner < kCorners; ++corner) {
        const W weight = broadcast(own_weights.at[corner], i);
        if (is_weight(weight)) axpy(sums[corner], weight, wide);
      }
    }
  }
}

// A lane group takes a piece. The first of a cell also takes the samples before it.
template <typename T, int kWidth>
__global__ void __launch_bounds__(kSumThreads, (kSumBlocks<T, kWidth, 4>))
    piece_sums_kernel(const __grid_constant__ Sampling sampling,
                      const __grid_constant__ SortedSamples sorted, LaneGroup lanes,
                      const T* grad_rows) {
  using W = Wide<T>;
  const int piece = blockIdx.x * (kSumThreads >> lanes.size_log2) + lanes.number();
  const auto [map, cell] = sorted.cell_of(piece);
  const Span pieces = pieces_of(cell);
  Span samples = {0, 0};
  if (piece >= pieces.begin && piece < pieces.end) {
    const int start = piece * kPieceSamples;
    samples = {piece == pieces.begin ? cell.begin : start, min(start + kPieceSamples, cell.end)};
  }
  const int channel = min(lanes.channel<kWidth>(), sampling.channels - kWidth);
  const StridedRows<T, kWidth> rows(
      grad_rows + sampling.row_offset(sorted.place_of(map, 0), channel), sampling.rows.width());
  Vec<W, kWidth> sums[4] = {};
  add_samples(sums, samples, {0, 0}, sorted, rows);
  if (samples.empty() || channel != lanes.channel<kWidth>()) return;
#pragma unroll
  for (int corner = 0; corner < 4; ++corner) {
    store_words(sorted.partial<W>(piece, corner, sampling.channels) + channel, sums[corner]);
  }
}

// A warp takes a run of pieces. If they are all one cell's, it adds the others to the first.
template <typename W>
__global__ void run_sums_kernel(SortedSamples sorted, int runs, int channels) {
  const int first = (blockIdx.x * (blockDim.x / kWarpSize) + warp_id()) * kPiecesPerRun;
  if (first >= runs * kPiecesPerRun) return;
  if (first + kPiecesPerRun > pieces_of(sorted.cell_of(first).span).end) return;
  for (int64_t element = lane_id(); element < int64_t{4} * channels; element += kWarpSize) {
    W sum = 0;
#pragma unroll 16
    for (int i = 0; i < kPiecesPerRun; ++i) {
      sum += sorted.partial<W>(first + i, 0, channels)[element];
    }
    sorted.partial<W>(first, 0, channels)[element] = sum;
  }
}

// If `cell` is crowded, adds the partial sums of two of its corners, and empties it.
template <typename W, int kWidth>
__device__ __forceinline__ void add_partials(Vec<W, kWidth> (&sums)[2], Span& cell, int corner,
                                             const SortedSamples& sorted, int channel,
                                             int channels) {
  Span left = pieces_of(cell);
  if (left.empty()) return;
  cell = {0, 0};
#pragma unroll 1
  do {
    const W* from = sorted.partial<W>(left.begin, corner, channels) + channel;
    add(sums[0], load_words_if<kWidth>(true, from));
    add(sums[1], load_words_if<kWidth>(true, from + channels));
    const bool is_run = left.begin % kPiecesPerRun == 0 && left.size() >= kPiecesPerRun;
    left.begin += is_run ? kPiecesPerRun : 1;
  } while (!left.empty());
}

template <typename T, int kWidth>
__device__ __forceinline__ void write_sum(const MapGradient& gradient, int64_t offset,
                                          Vec<Wide<T>, kWidth> sum) {
  using W = Wide<T>;
  if (!gradient.wide)
    return store_words(static_cast<T*>(gradient.data) + offset, narrow_each<T>(sum));
  W* to = static_cast<W*>(gradient.data) + offset;
  if (gradient.adds) {
    // A chunk of a large convolution reaches few pixels.
    bool reached = false;
#pragma unroll
    for (const W element : sum.at) reached |= element != 0;
    if (!reached) return;
    add(sum, load_coherent(reinterpret_cast<const Vec<W, kWidth>*>(to)));
  }
  store_words(to, sum);
}

// A lane group takes a pixel's own cell and the one above it. Their left corners are that pixel's,
// and it hands their right corners to the next group. At a map's right edge there are none. A
// block's first group only hands over.
template <typename T, int kWidth>
__global__ void __launch_bounds__(kSumThreads, (kSumBlocks<T, kWidth, 2>))
    gather_kernel(const __grid_constant__ Sampling sampling,
                  const __grid_constant__ SortedSamples sorted, LaneGroup lanes,
                  FastDivmod by_pixels, int places, const T* grad_rows, MapGradient gradient) {
  using W = Wide<T>;
  __shared__ LevelTable table;
  __shared__ Vec<W, kWidth> handed[kSumThreads];
  const int number = blockIdx.x * ((kSumThreads >> lanes.size_log2) - 1) + lanes.number() - 1;
  const bool exists = number >= 0 && number < places;
  const auto [map, pixel] = by_pixels.divmod(exists ? number : 0);
  const int cell = map * sorted.by_cells_per_map.value() + pixel;
  Span own = sorted.span_of(cell, exists);
  Span above = {0, 0};
  sampling.levels.load(table);
  if (table.valid) {
    const Level level = table.of_pixel(pixel);
    above = sorted.span_of(cell - level.width, exists && pixel - level.width >= level.first_pixel);
  }

  const Place place = sorted.place_of(map, pixel);
  const int channel = min(lanes.channel<kWidth>(), sampling.channels - kWidth);
  const StridedRows<T, kWidth> rows(
      grad_rows + sampling.row_offset({place.image, place.head, 0}, channel),
      sampling.rows.width());
  Vec<W, kWidth> sums[2] = {};
  add_partials(sums, own, 0, sorted, channel, sampling.channels);
  add_partials(sums, above, 2, sorted, channel, sampling.channels);
  add_samples(sums, own, above, sorted, rows);

  handed[threadIdx.x] = sums[1];
  __syncthreads();
  if (lanes.number() == 0 || !exists || channel != lanes.channel<kWidth>()) return;
  add(sums[0], handed[threadIdx.x - lanes.size()]);
  const uint64_t row = uint64_t{place.image} * static_cast<unsigned>(sampling.pixels) + place.index;
  const unsigned depth = sampling.heads * sampling.channels;
  write_sum<T>(gradient, row * depth + (place.head * sampling.channels + channel),
               table.valid ? sums[0] : splat<kWidth>(quiet_nan<W>()));
}

template <typename T, int kWidth>
void sum_cells(const Sampling& sampling, const SortedSamples& sorted, int maps, const T* grad_rows,
               const MapGradient& gradient, const Context& context) {
  const LaneGroup lanes(sampling, kWidth, kQuad);
  const int groups = kSumThreads / lanes.size();
  const int slabs = lanes.slabs(sampling, kWidth);
  const int pieces = ceil_div(sorted.count, kPieceSamples);
  launch(piece_sums_kernel<T, kWidth>, context, {ceil_div(pieces, groups), slabs, kSumThreads},
         sampling, sorted, lanes, grad_rows);
  const int runs = pieces / kPiecesPerRun;
  launch(run_sums_kernel<Wide<T>>, context, elementwise_config(int64_t{runs} * kWarpSize), sorted,
         runs, sampling.channels);
  const int places = maps * sampling.pixels;
  launch(gather_kernel<T, kWidth>, context, {ceil_div(places, groups - 1), slabs, kSumThreads},
         sampling, sorted, lanes, FastDivmod(sampling.pixels), places, grad_rows, gradient);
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
  const int64_t weights_bytes = 4 * wide_size(sampling.maps.dtype);
  const int64_t piece_bytes = weights_bytes * sampling.channels;
  const int64_t samples = sampling.heads * samples_per_map(sampling);
  const int64_t cells = int64_t{sampling.heads} * SampleList::cells_per_map(sampling);
  const int64_t image_bytes = samples * (CellSort::kBytesPerSample + weights_bytes) +
                              samples / kPieceSamples * piece_bytes +
                              cells * CellSort::kBytesPerCell;
  const int64_t fitting = min(tuning::kScratchBytes / image_bytes, most_images_);
  const bool batched = most_images_ > 1 && variants::deform_batched_sort.choose(fitting > 1);
  most_images_ = batched ? static_cast<int>(max(fitting, 2)) : 1;

  const auto count = static_cast<int>(most_images_ * samples);
  char* weights = nullptr;
  Workspace workspace;
  // These come first, to be aligned to cache lines.
  workspace.add(partials_, ceil_div(count, kPieceSamples) * piece_bytes);
  workspace.add(weights, count * weights_bytes);
  sort_.reserve(workspace, most_images_ * sampling.heads,
                static_cast<int>(samples_per_map(sampling)),
                static_cast<int>(SampleList::cells_per_map(sampling)));
  workspace.allocate(context);
  samples_.cells = sort_.unsorted();
  samples_.weights = weights;
  const bool has_runs =
      sampling.rows.rows_per_query == 1 && sampling.points % tuning::kPointsPerRun == 0;
  samples_.by_run = FastDivmod(has_runs ? tuning::kPointsPerRun : sampling.points);
}

int64_t MapGradientSolver::count_per_image() const {
  if (gradient_.data == nullptr) return int64_t{sampling_.heads} * sampling_.queries;
  // Clamped, so that the product cannot overflow.
  const int64_t samples = min(samples_per_map(sampling_), kMaxCount + 1);
  return sampling_.heads * max(samples, SampleList::cells_per_map(sampling_));
}

void MapGradientSolver::solve(Span images) const {
  if (gradient_.data == nullptr) return;
  const int maps = images.size() * sampling_.heads;
  const auto count = static_cast<int>(maps * samples_per_map(sampling_));
  const auto cells_per_map = static_cast<int>(SampleList::cells_per_map(sampling_));
  const SortedSamples sorted = {sort_.run(maps, context_),
                                count,
                                samples_.weights,
                                sort_.spans(),
                                partials_,
                                FastDivmod(cells_per_map),
                                FastDivmod(sampling_.heads),
                                FastDivmod(samples_.by_run.value() / sampling_.rows.rows_per_query),
                                FastDivmod(sampling_.queries * sampling_.rows.rows_per_query),
                                images.begin};

  const auto sum = [&](auto value, auto width) {
    using T = decltype(value);
    sum_cells<T, decltype(width)::value>(sampling_, sorted, maps, static_cast<const T*>(grad_rows_),
                                         gradient_, context_);
  };
  visit_vectors<tuning::kSumChannels>(sampling_, {grad_rows_, gradient_.data}, sum);
}

}  // namespace detection_ops::cuda
