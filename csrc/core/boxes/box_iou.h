// The problems of box_iou, and of its backward pass for rotated boxes.
#pragma once

#include "core/boxes/rotated_gradient.h"
#include "core/views.h"

namespace detection_ops {

// The boxes of one side of a BoxIou: [batch, count, fields].
struct BoxSets {
  StridedView boxes;
  int count;
  BoxFormat format = BoxFormat::kXyxy;  // or a rotated one

  template <typename T>
  OPS_INLINE Box<T> box(const Overlap<T>& /*overlap*/, int set, int row) const {
    const auto at = [&](int column) { return boxes.at<T>(boxes.offset(set, row, column)); };
    return Overlap<T>{}.sanitised({at(0), at(1), at(2), at(3)});
  }

  template <typename T>
  OPS_INLINE RotatedShape<T> box(const RotatedOverlap<T>& overlap, int set, int row) const {
    return overlap.sanitised(rectangle(set, row));
  }

  OPS_INLINE double field(int set, int row, int column) const {
    return boxes.at<double>(boxes.offset(set, row, column));
  }

  OPS_INLINE Rectangle rectangle(int set, int row) const {
    return read_rectangle(format, [&](int column) { return field(set, row, column); });
  }
};

// There is at least one pair.
struct BoxIou {
  BoxSets rows;
  BoxSets columns;
  int batch;
  DType dtype;  // of the result: float32 or float64
  void* iou;    // dense [batch, rows, columns], or [batch, rows] if paired
  Metric metric = Metric::kIou;
  bool paired = false;

  OPS_INLINE int64_t offset(int set, int row, int column) const {
    return (int64_t{set} * rows.count + row) * columns.count + column;
  }

  template <typename Geometry>
  OPS_INLINE Geometry geometry() const {
    return Geometry::from({0, 0, metric});
  }

  // Calls `visit` with values of the geometry policy and of the result's type.
  template <typename Visit>
  void visit_types(const Visit& visit) const {
    const bool wide = needs_float64(rows.boxes.dtype) || needs_float64(columns.boxes.dtype);
    visit_geometry(rows.format, wide, [&](auto geometry) {
      if constexpr (std::is_same_v<typename decltype(geometry)::Scalar, double>) {
        if (dtype == DType::kFloat64) return visit(geometry, double{});
      }
      visit(geometry, float{});
    });
  }
};

// The gradient by the boxes `own`, of which there is at least one. For the second argument of
// box_iou, the metric and `grad` are transposed.
struct RotatedIouBackward {
  BoxSets own;
  BoxSets others;
  int batch;
  Metric metric;
  bool paired;
  StridedView grad;  // [batch, own, others], or [batch, own] if paired
  void* result;      // dense, and shaped as `own`: of its type, or float64 for integers

  // The sum is in order, so its bits are the same everywhere.
  OPS_INLINE void write_gradient(int set, int row) const {
    const auto overlap = RotatedOverlap<double>::from({0, 0, metric});
    const Rectangle rectangle = own.rectangle(set, row);
    const RotatedShape<double> a = overlap.sanitised(rectangle);
    const bool proper = took_part(rectangle);
    const Span partners = !proper ? Span{} : paired ? Span{row, row + 1} : Span{0, others.count};
    BoxGradient sum = {};
    bool amplified = false;
    for (int partner = partners.begin; partner < partners.end; ++partner) {
      const auto weight = grad.at<double>(grad.offset(set, row, partner));
      if (weight == 0) continue;
      const Rectangle other = others.rectangle(set, partner);
      if (!took_part(other)) continue;
      // A pair that does not overlap adds nothing, even if its weight is infinite.
      if (!is_finite(weight) && rounded_to_zero(rectangle, other)) continue;
      const RotatedShape<double> b = overlap.sanitised(other);
      const double value = overlap.measure(a, overlap.area(a), b, overlap.area(b));
      if (value == 0) continue;
      amplified |= !(fabs(weight) <= 1);
      sum.add(metric == Metric::kProbIou ? probiou_gradient(value, a.box, b.box)
                                         : ratio_gradient(metric, value, a.box, b.box),
              weight);
    }

    const int fields = field_count(own.format);
    const auto write = [&](int field, double derivative) {
      // An overflow that `grad` may have caused must show, as loss scaling looks for it.
      write_floating(result, own.boxes.dtype, (int64_t{set} * own.count + row) * fields + field,
                     amplified ? derivative : saturated(derivative));
    };
    if (!proper) {
      for (int field = 0; field < fields; ++field) write(field, 0);
      return;
    }
    const auto field_at = [&](int field) { return own.field(set, row, field); };
    write_field_gradients(own.format, rectangle, sum, field_at, write);
  }

 private:
  OPS_INLINE bool forward_in_float64() const {
    return needs_float64(own.boxes.dtype) || needs_float64(others.boxes.dtype);
  }

  // In the forward pass, and so in its type.
  OPS_INLINE bool took_part(const Rectangle& box) const {
    return forward_in_float64() ? is_proper(rounded<double>(box)) : is_proper(rounded<float>(box));
  }

  // Whether a forward pass in float32 found no overlap, as it may for boxes that barely meet.
  OPS_INLINE bool rounded_to_zero(const Rectangle& first, const Rectangle& second) const {
    if (forward_in_float64()) return false;
    const auto overlap = RotatedOverlap<float>::from({0, 0, metric});
    const RotatedShape<float> a = overlap.sanitised(first), b = overlap.sanitised(second);
    return overlap.measure(a, overlap.area(a), b, overlap.area(b)) == 0;
  }

  // A thin enough box has derivatives beyond any type's range. NaN is from an overflow on the way.
  OPS_INLINE double saturated(double derivative) const {
    const DType dtype = own.boxes.dtype;
    const double largest = dtype == DType::kFloat16    ? 0x1.ffcp15
                           : dtype == DType::kBFloat16 ? 0x1.fep127
                           : dtype == DType::kFloat32  ? FLT_MAX
                                                       : DBL_MAX;
    return is_nan(derivative) ? 0 : clamp(derivative, -largest, largest);
  }
};

}  // namespace detection_ops
