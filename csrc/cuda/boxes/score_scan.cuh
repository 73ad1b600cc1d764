// multiclass_nms's filter: a stream compaction of one image's scores into a list of candidates. A
// warp scans a chunk of them, at memory bandwidth.
#pragma once

#include "cuda/boxes/solve.h"
#include "cuda/boxes/tuning.h"
#include "cuda/common/block.cuh"
#include "cuda/common/division.cuh"
#include "cuda/common/vector.cuh"

namespace detection_ops::cuda {

constexpr int kScoresPerLane = 16;

// Scores are scanned in the order of memory. A position is a score, or without multi_label a row.
struct ScanPlan {
  int positions;
  bool along_rows;
  bool vectors;  // each image's scores are consecutive, aligned words of 16 bytes
  FastDivmod by_line;
  int chunk_size;
  int chunks;

  explicit ScanPlan(const MulticlassNms& problem)
      : positions(problem.rows * (problem.multi_label ? problem.classes : 1)),
        along_rows(problem.scores_run_along_rows()),
        by_line(along_rows ? problem.rows : problem.classes) {
    const StridedView& scores = problem.scores;
    visit_floating(scores.dtype, [&](auto score) {
      const auto first =
          static_cast<int64_t>(reinterpret_cast<uintptr_t>(scores.data) / sizeof(score));
      vectors =
          scores.strides[along_rows ? 1 : 2] == 1 &&
          (scores.strides[along_rows ? 2 : 1] == by_line.value() || positions == by_line.value()) &&
          (first | scores.strides[0] | positions) % (16 / sizeof(score)) == 0;
    });
    const int step = kWarpSize * (problem.multi_label ? kScoresPerLane : 1);
    chunk_size = step * max(ceil_div(ceil_div(positions, step), tuning::kMaxScoreChunks), 1);
    chunks = static_cast<int>(ceil_div(int64_t{positions}, chunk_size));
  }
};

template <typename Key>
struct KeyRange {
  SortKey<Key> begin;
  SortKey<Key> end;

  __device__ __forceinline__ bool contains(SortKey<Key> key) const {
    return !(key < begin) & (key < end);
  }
};

// All that pass, which spares the scan their keys.
struct EveryKey {
  template <typename Key>
  __device__ __forceinline__ bool contains(SortKey<Key> /*key*/) const {
    return true;
  }
};

// If more candidates come than it has room for, it counts them all and holds an arbitrary sample.
template <typename Key>
struct CandidateList {
  SortKey<Key>* keys;
  int* count;
  int capacity;
};

// Warp-collective. `Range` is KeyRange or EveryKey.
template <typename Key, typename Range>
class ScoreScan {
 public:
  __device__ __forceinline__ ScoreScan(const MulticlassNms& problem, const ScanPlan& plan,
                                       int image, const Range& range,
                                       const CandidateList<Key>& list)
      : problem_(problem), plan_(plan), image_(image), range_(range), list_(list) {}

  // Lists the chunk's candidates within the range. Returns the key of its best score.
  __device__ __forceinline__ Key run(int chunk) {
    const int first = chunk * plan_.chunk_size;
    const Span positions = {first, first + min(plan_.chunk_size, plan_.positions - first)};
    if constexpr (sizeof(Key) == sizeof(double)) {
      scan<double>(positions);
    } else if (problem_.scores.dtype == DType::kFloat32) {
      scan<float>(positions);
    } else if (problem_.scores.dtype == DType::kFloat16) {
      scan<Float16>(positions);
    } else {
      scan<BFloat16>(positions);
    }
    if (lane_id() == 0 && unlisted_ > 0) atomicAdd(list_.count, unlisted_);
    return score_key(warp_reduce(best_, [](Score a, Score b) { return fmax(a, b); }));
  }

 private:
  using Score = ScoreOf<Key>;

  template <typename S>
  __device__ __forceinline__ void scan(Span positions) {
    const S* scores = static_cast<const S*>(problem_.scores.data) + problem_.scores.offset(image_);
    if (!problem_.multi_label) return scan_best_classes(scores, positions);
    if (plan_.vectors) return scan_every_class<16 / sizeof(S)>(scores, positions);
    scan_every_class<1>(scores, positions);
  }

  template <int kWidth, typename S>
  __device__ __forceinline__ void scan_every_class(const S* scores, Span positions) {
    const auto address_of = [&](int position) {
      if (kWidth > 1) return scores + position;
      const auto [line, i] = plan_.by_line.divmod(position);
      return scores + (plan_.along_rows ? problem_.scores.offset(0, i, line)
                                        : problem_.scores.offset(0, line, i));
    };
#pragma unroll 1
    for (int first = positions.begin; first < positions.end; first += kWarpSize * kScoresPerLane) {
      const auto position_of = [&](unsigned i) {
        return static_cast<int>(first + (i / kWidth * kWarpSize + lane_id()) * kWidth + i % kWidth);
      };
      Vec<S, kWidth> loaded[kScoresPerLane / kWidth];
#pragma unroll
      for (int i = 0; i < kScoresPerLane; i += kWidth) {
        loaded[i / kWidth] =
            load_if<kWidth>(true, address_of(min(position_of(i), positions.end - kWidth)));
      }
      const auto score_at = [&](int i) { return widen(loaded[i / kWidth].at[i % kWidth]); };
      Score best = score_at(0);
#pragma unroll
      for (int i = 1; i < kScoresPerLane; ++i) best = fmax(best, score_at(i));
      if (!warp_any(problem_.passes(best))) continue;
      best_ = fmax(best_, best);

      unsigned found = 0;
#pragma unroll
      for (int i = 0; i < kScoresPerLane; ++i) {
        const bool wanted = (position_of(i - i % kWidth) < positions.end) &
                            problem_.passes(score_at(i)) &
                            range_.contains(key_of(score_at(i), position_of(i)));
        found |= unsigned{wanted} << i;
      }
      // Loaded again, as registers cannot be indexed.
      append(found,
             [&](int i) { return key_of(widen(*address_of(position_of(i))), position_of(i)); });
    }
  }

  __device__ __forceinline__ SortKey<Key> key_of(Score score, int position) const {
    const auto [line, i] = plan_.by_line.divmod(position);
    const unsigned transposed = static_cast<unsigned>(i) * problem_.classes + line;
    return sort_key_of(score, plan_.along_rows ? static_cast<int>(transposed) : position);
  }

  template <typename S>
  __device__ __forceinline__ void scan_best_classes(const S* scores, Span rows) {
#pragma unroll 1
    for (int first = rows.begin; first < rows.end; first += kWarpSize) {
      const int row = min(first + lane_id(), rows.end - 1);
      auto best = static_cast<Score>(problem_.score_threshold);
      int best_label = -1;
#pragma unroll kLoadsInFlight
      for (int label = 0; label < problem_.classes; ++label) {
        const Score score = widen(scores[problem_.scores.offset(0, row, label)]);
        if (score > best) {
          best = score;
          best_label = label;
        }
      }
      best_ = fmax(best_, best);
      const SortKey<Key> key = sort_key_of(best, row * problem_.classes + best_label);
      append(first + lane_id() < rows.end && best_label >= 0 && range_.contains(key),
             [&](int /*i*/) { return key; });
    }
  }

  // Lists `key_at(i)` for each bit i of each lane's `found`, with one atomic. Once the list is
  // full, it only counts.
  template <typename KeyAt>
  __device__ __forceinline__ void append(unsigned found, const KeyAt& key_at) {
    const int inclusive = warp_inclusive_sum(__popc(found));
    const int total = shuffle(inclusive, kWarpSize - 1);
    if (full_) unlisted_ += total;
    if (full_ || total == 0) return;
    const int first = shuffle(lane_id() == 0 ? atomicAdd(list_.count, total) : 0, 0);
    full_ = first + total >= list_.capacity;
    for (int place = first + inclusive - __popc(found); found != 0 && place < list_.capacity;
         found &= found - 1) {
      list_.keys[place++] = key_at(lowest_bit(found));
    }
  }

  const MulticlassNms& problem_;
  const ScanPlan& plan_;
  int image_;
  Range range_;
  CandidateList<Key> list_;
  Score best_ = -HUGE_VAL;
  bool full_ = false;
  int unlisted_ = 0;
};

}  // namespace detection_ops::cuda
