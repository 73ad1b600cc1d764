// Soft-NMS's problem.
#pragma once

#include "core/boxes/decay.h"
#include "core/boxes/nms.h"

namespace detection_ops {

// Scores never rise, so the selection order over all groups is the order of the final scores.
struct SoftNms : Nms {
  bool gaussian;
  double sigma;
  double min_score;
  void* kept_scores;  // room for max_output, of the scores' type

  template <typename Geometry>
  OPS_INLINE Decay<Geometry> decay() const {
    using T = typename Geometry::Scalar;
    return {Geometry::from({rule.threshold, rule.offset, Metric::kIou}), gaussian,
            static_cast<T>(sigma), static_cast<T>(min_score)};
  }

  template <typename T>
  OPS_INLINE void write(int place, int row, T score) const {
    kept[place] = row;
    write_floating(kept_scores, scores.dtype, place, score);
  }

  bool decays_in_float64() const { return in_float64() || scores.dtype == DType::kFloat64; }
};

}  // namespace detection_ops
