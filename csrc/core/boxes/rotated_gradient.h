// The gradient of a rotated pair's overlap by the first box. It is computed in float64, as which of
// two near edges is inside decides it.
#pragma once

#include "core/boxes/rotated_overlap.h"

namespace detection_ops {

struct BoxGradient {
  Point<double> centre;
  double width, height;
  double angle;  // in radians, clockwise

  OPS_INLINE void add(const BoxGradient& other, double weight) {
    centre = {centre.x + weight * other.centre.x, centre.y + weight * other.centre.y};
    width += weight * other.width;
    height += weight * other.height;
    angle += weight * other.angle;
  }
};

// A vector along a box's own axes, in the image's.
OPS_INLINE Point<double> to_image(const RotatedBox<double>& box, const Point<double>& vector) {
  return {vector.x * box.cos - vector.y * box.sin, vector.x * box.sin + vector.y * box.cos};
}

// The part of an edge that is inside a box, by Liang-Barsky clipping.
class ClippedEdge {
 public:
  OPS_INLINE explicit ClippedEdge(double half_length) : begin_(-half_length), end_(half_length) {}

  // To `|middle + t * direction| <= half`.
  OPS_INLINE void clip(double middle, double direction, double half) {
    if (direction == 0) {
      // Boxes with an edge in common share its derivative, so equal boxes have none.
      share_ *= fabs(middle) < half ? 1 : fabs(middle) == half ? 0.5 : 0;
      return;
    }
    const double a = (-half - middle) / direction, b = (half - middle) / direction;
    begin_ = max(begin_, min(a, b));
    end_ = min(end_, max(a, b));
  }

  OPS_INLINE double length() const { return end_ > begin_ ? share_ * (end_ - begin_) : 0; }
  // About the whole edge's middle.
  OPS_INLINE double moment() const { return end_ > begin_ ? length() * (begin_ + end_) / 2 : 0; }

 private:
  double begin_, end_;
  double share_ = 1;
};

// The intersection grows at the outward speed of those of a's edges that are inside b (the Reynolds
// transport theorem).
OPS_INLINE BoxGradient intersection_gradient(const RotatedBox<double>& a,
                                             const RotatedBox<double>& b) {
  const RelativePose<double> pose(b, a);
  // Of a's right edge, in b's frame. The pose may have dropped a half turn, which matters here.
  const Point<double> axis = b.local({a.cos, a.sin});
  Point<double> normal = {copysign(pose.cos, axis.x), copysign(pose.sin, axis.y)};
  double lengths[4];
  double moment = 0;
  for (int side = 0; side < 4; ++side) {
    const double distance = side % 2 == 0 ? a.half_size.x : a.half_size.y;
    const Point<double> tangent = {-normal.y, normal.x};
    ClippedEdge edge(side % 2 == 0 ? a.half_size.y : a.half_size.x);
    edge.clip(pose.b_in_a.x + distance * normal.x, tangent.x, b.half_size.x);
    edge.clip(pose.b_in_a.y + distance * normal.y, tangent.y, b.half_size.y);
    lengths[side] = edge.length();
    moment += edge.moment();
    normal = tangent;
  }
  return {to_image(a, {lengths[0] - lengths[2], lengths[1] - lengths[3]}),
          (lengths[0] + lengths[2]) / 2, (lengths[1] + lengths[3]) / 2, -moment};
}

// `ratio` is the metric's value.
OPS_INLINE BoxGradient ratio_gradient(Metric metric, double ratio, const RotatedBox<double>& a,
                                      const RotatedBox<double>& b) {
  // The denominator, and its derivatives by a's area and, negated, by the intersection.
  const double area_a = a.area(), area_b = b.area();
  const bool over_union = metric == Metric::kIou;
  double by_area = metric == Metric::kIofTransposed ? 0 : 1;
  if (metric == Metric::kIos) by_area = area_a < area_b ? 1 : area_a == area_b ? 0.5 : 0;
  const double denominator = over_union    ? (area_a + area_b) / (1 + ratio)
                             : by_area > 0 ? area_a
                                           : area_b;
  const double by_intersection = over_union ? 1 + ratio : 1;

  const BoxGradient shared = intersection_gradient(a, b);
  const auto quotient = [&](double of_intersection, double of_area) {
    return (by_intersection * of_intersection - ratio * by_area * of_area) / denominator;
  };
  return {{quotient(shared.centre.x, 0), quotient(shared.centre.y, 0)},
          quotient(shared.width, 2 * a.half_size.y),
          quotient(shared.height, 2 * a.half_size.x),
          quotient(shared.angle, 0)};
}

// `value` is the ProbIoU.
OPS_INLINE BoxGradient probiou_gradient(double value, const RotatedBox<double>& a,
                                        const RotatedBox<double>& b) {
  constexpr double kEpsilon = kProbIouEpsilon;
  const RelativePose<double> pose(a, b);
  const GaussianPair<double> pair(a.half_size, b.half_size, pose);
  if (value == probiou<double>(0, 1, 0)) return {};  // the distance is clamped
  const double hellinger = 1 - value;
  const double by_distance = -(1 + kEpsilon - hellinger * hellinger) / (2 * hellinger);

  const double determinant = pair.least + pair.excess;
  const double by_logarithm =
      by_distance / (2 * (determinant + kEpsilon * (pair.least + kEpsilon)));
  const double by_mahalanobis = by_distance / (4 * (determinant + kEpsilon));
  const double by_determinant =
      by_logarithm - by_mahalanobis * (pair.mahalanobis / (determinant + kEpsilon));
  const double by_log_least = -by_logarithm * determinant * (pair.least / (pair.least + kEpsilon));

  const auto variances = [](const Point<double>& half) {
    return Point<double>{half.x * half.x / 3, half.y * half.y / 3};
  };
  const Point<double> own = variances(a.half_size), other = variances(b.half_size);
  const Point<double> offset = pose.b_in_a;
  const double cos2 = pose.cos * pose.cos, sin2 = pose.sin * pose.sin;
  const Point<double> by_variance = {
      by_mahalanobis * offset.y * offset.y +
          by_determinant * (own.y + cos2 * other.y + sin2 * other.x),
      by_mahalanobis * offset.x * offset.x +
          by_determinant * (own.x + cos2 * other.x + sin2 * other.y)};
  const Point<double> pull = to_image(a, {own.y * offset.x, own.x * offset.y});
  const Point<double> push = to_image(b, {other.y * pose.a_in_b.x, other.x * pose.a_in_b.y});
  return {{2 * by_mahalanobis * (push.x - pull.x), 2 * by_mahalanobis * (push.y - pull.y)},
          (by_variance.x * own.x + by_log_least / 2) / a.half_size.x,
          (by_variance.y * own.y + by_log_least / 2) / a.half_size.y,
          2 * (own.y - own.x) *
              (by_mahalanobis * offset.x * offset.y +
               by_determinant * pose.sin * pose.cos * (other.x - other.y))};
}

// Calls `write(i, derivative)` for each field of a proper box, which `field_at` gives.
template <typename FieldAt, typename Write>
OPS_INLINE void write_field_gradients(BoxFormat format, const Rectangle& box, BoxGradient by,
                                      const FieldAt& field_at, const Write& write) {
  // Where the given point is a corner, the sides and the angle move the centre too.
  const Point<double> along = {box.cos, box.sin}, across = {-box.sin, box.cos};
  const auto dot = [](const Point<double>& p, const Point<double>& q) {
    return p.x * q.x + p.y * q.y;
  };
  const Point<double> offset = {box.offset_x, box.offset_y};
  by.width += dot(by.centre, along) * (dot(offset, along) / box.width);
  by.height += dot(by.centre, across) * (dot(offset, across) / box.height);
  by.angle += dot(by.centre, {-offset.y, offset.x});

  if (format != BoxFormat::kXyxyxyxy) {
    const double angle = format == BoxFormat::kCxcywha ? by.angle : -kRadiansPerDegree * by.angle;
    const double fields[] = {by.centre.x, by.centre.y, by.width, by.height, angle};
    for (int i = 0; i < 5; ++i) write(i, fields[i]);
    return;
  }
  const double by_first_edge[] = {by.width * along.x + by.angle / box.width * across.x,
                                  by.width * along.y + by.angle / box.width * across.y};
  for (int axis = 0; axis < 2; ++axis) {
    const double by_second_edge =
        by.height * ((field_at(4 + axis) - field_at(2 + axis)) / box.height);
    write(axis, (axis == 0 ? by.centre.x : by.centre.y) - by_first_edge[axis]);
    write(2 + axis, by_first_edge[axis] - by_second_edge);
    write(4 + axis, by_second_edge);
    write(6 + axis, 0.0);
  }
}

}  // namespace detection_ops
