// How the backward pass cuts the gradient into tiles, and where it adds to each.
//
//                 channels
//              0..31   32..63            A map is cut into blocks of channels. If a block would
//   rows  0  | tile  | tile  |  ROIs     overflow the cache, or threads would sit idle, it is also
//        64  | tile  | tile  |  ROIs     cut into bands of rows, and the ROIs are binned by band.
//       128  |     zeros     |  none     What no ROI reaches is only zeroed.
//
// A tile is staged: summed in a buffer, and written out once. A map that gets too little, or
// has too few channels, to be worth a buffer is zeroed and added to in place. So is an NHWC map,
// all channels at once, if there are maps enough for all the threads and most ROIs add densely.
#pragma once

#include <cmath>
#include <vector>

#include "cpu/common/zero_fill.h"
#include "cpu/roi/bands.h"
#include "cpu/roi/channel_block.h"
#include "cpu/roi/variants.h"

namespace detection_ops::cpu {

// The part of a map's gradient that one task owns.
struct Tile {
  const View4d& maps;
  int image;
  Span channels;
  Span rows;
  Buckets::Items rois;  // those that reach it, in their given order
  int row_mask;         // takes a row to its place in a buffer of the tile
  bool staged;
  bool prefilled;  // with zeros, by a fill that all threads share
};

// `Scatterer` is the op's policy. See backward.h.
template <typename T, typename Scatterer, typename Problem>
class BackwardPlan {
 public:
  using Rois = DecodedRois<RoiTypeOf<Problem>>;

  BackwardPlan(const Problem& problem, const Rois& rois) : problem_(problem), rois_(rois) {
    const Pyramid& gradients = problem.features;
    const int images = gradients.maps[0].count;
    const int depth =
        channels_per_copy(int64_t{gradients.levels} * images, problem.pooled.channels);
    for (int level = 0; level < gradients.levels; ++level) {
      const View4d& maps = gradients.maps[level];
      if (maps.elements() == 0) continue;
      prefer_huge_pages(maps.data, maps.elements() * int64_t{sizeof(T)});
      for (int image = 0; image < images; ++image) {
        plan(maps, image, rois_.on_plane(level, image), min(depth, maps.channels));
      }
    }
  }

  // This goes first.
  const ZeroFill& zero_fill() const { return zero_fill_; }
  const std::vector<Tile>& tiles() const { return tiles_; }
  int threads() const { return threads_for(work_); }

 private:
  static constexpr bool kUsableInPlace = ChannelBlock<T>::kUsableInPlace;

  // A map's ROIs. The sums over them are estimates.
  struct Load {
    double rois = 0;
    double threads = 0;  // their share of those
    double adds = 0;     // for each channel
    double rows = 0;
    double dense = 0;     // ROIs that add densely
    bool sparse = false;  // whether most of the map gets nothing
  };

  void plan(const View4d& maps, int image, Buckets::Items rois, int depth) {
    if (rois.count == 0) return zero_rows(maps, image, {0, maps.height});
    const Load load = estimate(maps, rois);
    const auto area = static_cast<double>(maps.area());
    const bool busy = load.adds > tuning::kStagingCost * area;
    // NHWC in place spares a copy. It takes all the channels, as threads that added to different
    // ones of the same pixels would suffer false sharing. Scalars are quicker in a cached copy.
    const bool whole = maps.channels > depth && has_vectors<T>(maps) &&
                       variants::all_channels.choose(load.threads <= tuning::kUnsplitMapMaxShare &&
                                                     (!busy || 2 * load.dense >= load.rois));
    if (whole) depth = maps.channels;
    const bool staged =
        !kUsableInPlace ||
        (!whole && variants::backward_staging.choose(worth_staging(maps, depth, load)));
    work_ += pixel_work(staged ? load.adds + area : load.adds, maps.channels);

    const Bands bands = choose_bands(maps, depth, load, staged);
    const bool banded = variants::backward_bands.record(bands.rows() < maps.height);
    // A small tile that its own task clears is then in that core's cache.
    const bool fits = banded || (busy && area * depth * sizeof(T) <= tuning::kTileBytes);
    const bool clears = fits && (maps.stride_c != 1 || depth == maps.channels);
    const bool prefilled = staged ? load.sparse : !clears;
    if (prefilled) zero_rows(maps, image, {0, maps.height});
    const auto add_tiles = [&](Span rows, Buckets::Items reaching, int row_mask) {
      for (int c = 0; c < maps.channels; c += depth) {
        const Span channels = {c, min(c + depth, maps.channels)};
        tiles_.push_back({maps, image, channels, rows, reaching, row_mask, staged, prefilled});
      }
    };
    if (!banded) return add_tiles({0, maps.height}, rois, kAllRows);

    const Buckets& lists = lists_.emplace_back(bands.bin(rois, maps.height, [&](int k) {
      return Scatterer::rows_reached(problem_, k, rois_[k], maps);
    }));
    const int count = bands.above(maps.height);
    for (Span run = {0, 1}; run.begin < count; run = {run.end, run.end + 1}) {
      if (lists[run.begin].count > 0) {
        add_tiles(bands.rows_of(run, maps.height), lists[run.begin], bands.rows() - 1);
      } else if (!prefilled) {
        while (run.end < count && lists[run.end].count == 0) ++run.end;
        zero_rows(maps, image, bands.rows_of(run, maps.height));
      }
    }
  }

  // For NHWC, a buffer holds a block apart from the other channels. For NCHW, it brings a block's
  // channels together, where in place each has cache lines of its own and no vectors.
  static bool worth_staging(const View4d& maps, int depth, const Load& load) {
    const double cost = tuning::kStagingCost * static_cast<double>(maps.area());
    if (maps.stride_c == 1) return depth < maps.channels && load.adds > cost;
    return depth >= tuning::kNarrowChannels && load.adds * Scatterer::kNchwAddCost > cost;
  }

  Load estimate(const View4d& maps, Buckets::Items rois) const {
    Load load;
    load.rois = rois.count;
    load.threads = threads_ * rois_.share_of(rois);
    for_each_sample(rois, [&](int k, double weight) {
      const auto footprint = footprint_of(problem_.grid, rois_[k], maps);
      load.adds += weight * Scatterer::adds(problem_.grid, footprint);
      load.rows += weight * footprint.rows.size();
      load.dense += Scatterer::adds_densely(problem_.grid, footprint) ? weight : 0;
    });
    load.sparse = load.adds < tuning::kSparseAddsPerPixel * static_cast<double>(maps.area());
    return load;
  }

  // Bands are as thin as the cache and the threads call for, but not so thin that visiting an ROI
  // once for each of its bands would outweigh that.
  Bands choose_bands(const View4d& maps, int depth, const Load& load, bool staged) const {
    if (variants::backward_bands.wanted(false)) return Bands(tuning::kForcedBandRows);
    // The smallest ROIs cost as much to bin as to add, which pays only to spare a large, idle
    // buffer.
    const bool worth_binning =
        load.adds >= tuning::kMinBinnedAdds * load.rois || (staged && load.sparse);
    if (!variants::backward_bands.wanted(worth_binning)) return Bands(maps.height);

    const double row_values = static_cast<double>(maps.width) * depth;
    const double work = pixel_work(load.adds, depth) + (staged ? row_values * maps.height : 0);
    const double revisits =
        pixel_work(Scatterer::adds_per_revisit(problem_.grid), depth) * load.rows;
    const auto thinned = [&](double wanted, double max_revisits) {
      return max(wanted, revisits / (max_revisits * (work + 1)));
    };
    double rows = HUGE_VAL;
    if (staged || !load.sparse) {
      const double bytes = load.sparse ? tuning::kSparseTileBytes : tuning::kTileBytes;
      const double cached =
          thinned(bytes / (row_values * sizeof(Wide<T>)), tuning::kMaxRevisitsForCache);
      if (cached * tuning::kMinBandsForCache <= maps.height) rows = cached;
    }
    const double blocks = ceil_div(maps.channels, depth);
    const double threads = threads_for(work * blocks) > 1 ? load.threads : 0;
    if (threads > tuning::kUnsplitMapMaxShare * blocks) {
      const double shared = maps.height * blocks / (threads * tuning::kTilesPerThread);
      rows = min(rows, thinned(shared, tuning::kMaxRevisitsForThreads));
    }
    return Bands(rows / std::sqrt(2.0));  // which makes the nearest power of two
  }

  void zero_rows(const View4d& maps, int image, Span rows) {
    ChannelBlock<T>{maps, image, {0, maps.channels}}.for_each_extent(
        rows, [&](void* data, int64_t bytes) { zero_fill_.add(data, bytes); });
  }

  const Problem& problem_;
  const Rois& rois_;
  int threads_ = thread_count();
  double work_ = 0;
  ZeroFill zero_fill_;
  std::vector<Tile> tiles_;
  std::vector<Buckets> lists_;  // holds the tiles' ROIs
};

}  // namespace detection_ops::cpu
