// One pass over an image's scores, in their order in memory, for those within a range.
#pragma once

#include "core/boxes/multiclass_nms.h"
#include "cpu/boxes/simd/kernels.h"
#include "cpu/boxes/tuning.h"
#include "cpu/simd/copy.h"

namespace detection_ops::cpu {

// Scores are stored as S.
template <typename S>
class ScoreScan {
 public:
  using Score = Wide<S>;
  using Candidate = SortKey<KeyOf<S>>;

  ScoreScan(const MulticlassNms& problem, int image) : problem_(problem), image_(image) {}

  // Calls `visit(candidate)` for each score of `rows` that is in `range`. `visit` may narrow the
  // range, which takes effect from the next run of scores.
  template <typename Visit>
  void for_each(Span rows, const ScoreRange<Score>& range, const Visit& visit) const {
    const int64_t* strides = problem_.scores.strides;
    const int classes = problem_.classes;
    if (problem_.scores_run_along_rows()) {
      for (int label = 0; label < classes; ++label) {
        const Line line = {at(rows.begin, label), strides[1], rows.size()};
        scan(line, range, [&](int i, Score score) {
          visit(sort_key_of(score, (rows.begin + i) * classes + label));
        });
      }
      return;
    }
    const int together = strides[1] == classes * strides[2] ? rows.size() : 1;
    for (int row = rows.begin; row < rows.end; row += together) {
      scan({at(row, 0), strides[2], together * classes}, range,
           [&](int i, Score score) { visit(sort_key_of(score, row * classes + i)); });
    }
  }

  // Whether each run of scores has higher indices than all the runs before it.
  bool in_index_order() const { return problem_.classes == 1 || !problem_.scores_run_along_rows(); }

  Score score_of(Candidate candidate) const {
    return widen(*at(problem_.row_of(candidate.index), problem_.label_of(candidate.index)));
  }

 private:
  struct Line {
    const S* data;
    int64_t stride;
    int count;
  };

  const S* at(int row, int label) const {
    return static_cast<const S*>(problem_.scores.data) + problem_.scores.offset(image_, row, label);
  }

  template <typename Visit>
  void scan(Line line, const ScoreRange<Score>& range, const Visit& visit) const {
    Score copy[tuning::kScoreRun];
    int places[tuning::kScoreRun];
    for (int first = 0; first < line.count; first += tuning::kScoreRun) {
      const int length = min(line.count - first, tuning::kScoreRun);
      const S* run = line.data + first * line.stride;
      const Score* scores = copy;
      if constexpr (std::is_same_v<S, Score>) scores = line.stride == 1 ? run : copy;
      if (scores == copy) copies_.pack({run, line.stride, 1}, length, 1, copy);
      const Score* next = scores == copy ? copy : scores + min(length, line.count - first - length);
      const int found = kernels_.filter_scores(scores, length, range, next, places);
      for (int i = 0; i < found; ++i) visit(first + places[i], scores[places[i]]);
    }
  }

  const MulticlassNms& problem_;
  int image_;
  const CopyKernels<S>& copies_ = simd_table<CopySimd>();
  const ScoreKernels<Score>& kernels_ = simd_table<BoxSimd>();
};

}  // namespace detection_ops::cpu
