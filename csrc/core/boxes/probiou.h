// ProbIoU (Llerena et al., 2021): one less the Hellinger distance between two Gaussians, each with
// its box's mean and covariance. The epsilons are those of Ultralytics, whose thresholds carry
// over.
//
// The terms are sums of squares along the boxes' own axes. Determinants of the covariances would
// cancel for long boxes, and the square root would magnify that for near-equal ones.
#pragma once

#include "core/boxes/rotated_box.h"
#include "core/math.h"

namespace detection_ops {

constexpr double kProbIouEpsilon = 1e-7;

OPS_INLINE float square_root(float x) {
  return sqrtf(x);
}

OPS_INLINE double square_root(double x) {
  return sqrt(x);
}

// The Bhattacharyya distance is (mahalanobis / (determinant + e) / 2 + ln(determinant / (least + e)
// + e)) / 2. With S the sum of the covariances:
template <typename V>
struct GaussianPair {
  V mahalanobis;  // d' adj(S) d, for the centres' difference d
  V least;        // the least that det S can be for these areas
  V excess;       // det S - least

  OPS_INLINE GaussianPair(const Point<V>& half_a, const Point<V>& half_b,
                          const RelativePose<V>& pose) {
    // A variance is a third of a half side squared.
    const V area_a = half_a.x * half_a.y, area_b = half_b.x * half_b.y;
    const V parallel = pose.cos * (half_a.x * half_b.y - half_a.y * half_b.x);
    const V crosswise = pose.sin * (half_a.x * half_b.x - half_a.y * half_b.y);
    mahalanobis = (weighted(half_a, pose.b_in_a) + weighted(half_b, pose.a_in_b)) / 3;
    least = area_a * area_b * 4 / 9;
    excess = (square(area_a - area_b) + (square(parallel) + square(crosswise))) / 9;
  }

 private:
  OPS_INLINE static V square(const V& x) { return x * x; }

  OPS_INLINE static V weighted(const Point<V>& half, const Point<V>& offset) {
    return square(half.y * offset.x) + square(half.x * offset.y);
  }
};

// From a GaussianPair's terms. It is NaN where they overflow.
template <typename T>
OPS_INLINE T probiou(T mahalanobis, T least, T excess) {
  constexpr auto kEpsilon = static_cast<T>(kProbIouEpsilon);
  constexpr auto kMinSquared = static_cast<T>(kProbIouEpsilon * (1 - kProbIouEpsilon / 2));
  // exp(-distance) is exp(-x) / root. Each factor's difference from 1 is found without
  // cancellation.
  const T x = mahalanobis / (4 * (least + excess + kEpsilon));
  const T root = square_root((least + excess) / (least + kEpsilon) + kEpsilon);
  const T by_shape = ((excess - kEpsilon) / (least + kEpsilon) + kEpsilon) / (root * (1 + root));
  const T decay = exp_neg(x);
  const T series = x * exp_series<1, (sizeof(T) == sizeof(float) ? 7 : 13)>(-x);
  const T squared = where(x < static_cast<T>(0.25), series, 1 - decay) + decay * by_shape;
  return 1 - square_root(where(squared < kMinSquared, kMinSquared, squared) + kEpsilon);
}

// Half the size of an upright rectangle around the centre. Two boxes whose ProbIoU exceeds
// `threshold` have such rectangles that intersect, as sqrt(var a + var b) <= sd a + sd b.
OPS_INLINE Point<double> probiou_reach(const Rectangle& box, double threshold) {
  // The distance is under -ln(1 - y), which this bounds. Past 17, the result rounds to zero.
  const double y = (1 - min(threshold, 1)) * (1 - min(threshold, 1));
  const double max_distance = y < 0.999 ? y / sqrt(1 - y) : 17;
  // The epsilons shorten distances between boxes of about a pixel or less.
  const double spread = box.width * box.height / 12;
  const double slack = kProbIouEpsilon / (spread * spread);
  const double deviations = 2.02 * sqrt((max_distance + min(slack / 2, 9)) * (1 + slack) / 12);
  const auto length = [](double u, double v) { return sqrt(u * u + v * v); };
  return {deviations * length(box.width * box.cos, box.height * box.sin),
          deviations * length(box.width * box.sin, box.height * box.cos)};
}

}  // namespace detection_ops
