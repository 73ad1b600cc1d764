// An image's candidates, best first, in bounded memory.
//
// A scan of the scores is a streaming top-k selection. Whenever its buffer fills, the worse half
// goes and the score cut rises to match, so the SIMD filter rejects nearly all the rest, however
// many pass the caller's cut. The buffer is sorted lazily, as far as it is consumed. If that is to
// its end, another scan selects the next best.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "cpu/boxes/score_scan.h"
#include "cpu/boxes/sort.h"
#include "cpu/common/memory.h"

namespace detection_ops::cpu {

// Scores are stored as S. The memory is reused from image to image.
template <typename S>
class CandidateQueue {
 public:
  void start(const MulticlassNms& problem, int image) {
    problem_ = &problem;
    image_ = image;
    taken_ = 0;
    const int64_t likely = max(scores() / tuning::kScoresPerFirstSlot,
                               max(int64_t{4} * problem.max_detections, tuning::kMinFirstSlots));
    set_capacity(variants::streaming_select.wanted(false) ? 0 : likely);
    if (!variants::streaming_select.wanted(true)) capacity_ = scores();
    select(nullptr);
  }

  // It may take another scan to tell.
  bool has_next() {
    if (taken_ == problem_->max_candidates) return false;
    if (next_ == size_ && !cut_.is_last()) select_more();
    return next_ < size_;
  }

  // After has_next(), removes the best candidate and returns its index.
  uint32_t pop() {
    if (next_ == sorted_) {
      const int64_t wanted = int64_t{taken_} + tuning::kInitialSortSize;
      sorted_ += partial_sort_approx(wanted, buffer_ + sorted_, size_ - sorted_);
    }
    ++taken_;
    return buffer_[next_++].index;
  }

  int taken() const { return taken_; }

  // An upper bound.
  int64_t remaining() const {
    const int64_t passing = cut_.is_last() ? size_ - next_ : scores() - taken_;
    return min(passing, problem_->max_candidates - taken_);
  }

 private:
  using Scan = ScoreScan<S>;
  using Score = typename Scan::Score;
  using Candidate = typename Scan::Candidate;

  static constexpr Score kInfinity = std::numeric_limits<Score>::infinity();

  int64_t scores() const { return int64_t{problem_->rows} * problem_->classes; }

  // A full buffer keeps only about half, so four times pre_nms_top_k is nearly always enough.
  void set_capacity(int64_t wanted) {
    const int64_t enough = int64_t{4} * (problem_->max_candidates - taken_);
    capacity_ = max(min(wanted, enough), int64_t{4} * kPivotSamples);
  }

  // Each scan holds more, up to a fixed share of the scores, which bounds the number of scans.
  void select_more() {
    const int64_t most = max(scores() / tuning::kMinScoresPerSlot, tuning::kMinLastSlots);
    set_capacity(clamp(most, capacity_, tuning::kSlotGrowth * capacity_));
    const Candidate last_taken = buffer_[size_ - 1];
    select(&last_taken);
  }

  // Fills the buffer with the best candidates after `last_taken`, if there is one.
  void select(const Candidate* last_taken) {
    const Scan scan(*problem_, image_);
    buffer_ = memory_.reserve(min(capacity_, scores()));
    next_ = sorted_ = size_ = 0;
    cut_ = Candidate::last();
    ScoreRange<Score> range = {static_cast<Score>(problem_->score_threshold), kInfinity};
    const auto offer = [&](Candidate found) {
      if (cut_ < found || (last_taken != nullptr && !(*last_taken < found))) return;
      if (size_ == capacity_) {
        variants::streaming_select.record(true);
        range.above = max(range.above, raise_cut(scan));
        if (cut_ < found) return;
      }
      buffer_[size_++] = found;
    };
    if (!problem_->multi_label && problem_->classes > 1) return best_of_rows(scan, range, offer);
    if (last_taken != nullptr) range.up_to = scan.score_of(*last_taken);
    scan.for_each({0, problem_->rows}, range, offer);
  }

  // Drops the worse half of the buffer. Returns a score that the rest of the scan must beat.
  Score raise_cut(const Scan& scan) {
    const Partition<Candidate> better = partition_approx(size_ / 2, buffer_, size_);
    size_ = better.count;
    cut_ = better.pivot;
    const Score score = scan.score_of(cut_);
    if (scan.in_index_order()) return score;
    // A tie that is still to come may have the lower index. Flushed subnormals may all be equal.
    const Score below = std::nextafter(score, -kInfinity);
    return below < score ? below : -kInfinity;
  }

  // Visits each row's best class, if that is in `range`.
  template <typename Visit>
  void best_of_rows(const Scan& scan, const ScoreRange<Score>& range, const Visit& visit) const {
    Candidate best[tuning::kScoreRun];
    for (int first = 0; first < problem_->rows; first += tuning::kScoreRun) {
      const int count = min(problem_->rows - first, tuning::kScoreRun);
      std::fill_n(best, count, Candidate::last());
      scan.for_each({first, first + count}, range, [&](Candidate found) {
        Candidate& of_row = best[problem_->row_of(found.index) - first];
        if (found < of_row) of_row = found;
      });
      for (int i = 0; i < count; ++i) {
        if (!best[i].is_last()) visit(best[i]);
      }
    }
  }

  const MulticlassNms* problem_ = nullptr;
  int image_ = 0;
  int taken_ = 0;
  int64_t capacity_ = 0;
  Scratch<Candidate> memory_;
  Candidate* buffer_ = nullptr;
  Candidate cut_ = Candidate::last();  // those after it are not in the buffer
  int next_ = 0;                       // places in the buffer
  int sorted_ = 0;
  int size_ = 0;
};

}  // namespace detection_ops::cpu
