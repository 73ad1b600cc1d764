// Sigmoid focal loss (Lin et al., 2017), unreduced, and its derivative.
//
// The margin z is the logit for the row's own class, and minus the logit for the others. With
// p = sigmoid(z) and q = 1 - p:
//
//     loss        =  weight * q^gamma * softplus(-z)
//     d loss / dz = -weight * q^gamma * (gamma * p * softplus(-z) + q)
//
// All of these follow from e = exp(-|z|) and one division, with no overflow and no cancellation.
#pragma once

#include "core/math.h"
#include "core/views.h"

namespace detection_ops {

// The series of atanh(s) / s from term kTerm to kLast, by Horner's rule.
template <int kTerm, int kLast, typename T>
OPS_INLINE T atanh_series(T s_squared) {
  constexpr auto kCoefficient = static_cast<T>(1.0 / (2 * kTerm + 1));
  if constexpr (kTerm == kLast) {
    return kCoefficient;
  } else {
    return kCoefficient + s_squared * atanh_series<kTerm + 1, kLast>(s_squared);
  }
}

// T is float or double.
template <typename T>
struct FocalRule {
  T positive_weight;
  T negative_weight;
  T gamma;

  // The usual gamma, for which q^gamma needs no second exp.
  OPS_INLINE bool squares() const { return gamma == 2; }

  // The loss, or with kBackward its derivative by the logit. kSquares must equal squares().
  template <bool kBackward, bool kSquares>
  OPS_INLINE T evaluate(T logit, bool positive) const {
    const T z = where(positive, logit, -logit);
    const bool wrong = z < 0;
    const T e = exp_neg(where(wrong, -z, z));
    // log1p(e) = 2 atanh(e / (2 + e)), and sigmoid(|z|) = 1 / (1 + e).
    const T reciprocal = 1 / ((1 + e) * (2 + e));
    const T s = e * (1 + e) * reciprocal;
    const T log1p_e = 2 * s * atanh_series<0, (sizeof(T) == sizeof(float) ? 6 : 15)>(s * s);
    const T high = (2 + e) * reciprocal;
    const T low = e * high;

    const T q = where(wrong, high, low);
    const T cross_entropy = where(z >= 0, T{0}, -z) + log1p_e;  // carries a NaN through
    const T focus = kSquares ? q * q : power(where(wrong, T{0}, z) + log1p_e);
    if constexpr (!kBackward) {
      return where(positive, positive_weight, negative_weight) * focus * cross_entropy;
    } else {
      const T p = where(wrong, low, high);
      const T p_log_p = where(p > 0, p * cross_entropy, 0);  // its limit, for an infinite logit
      return where(positive, -positive_weight, negative_weight) * focus * (gamma * p_log_p + q);
    }
  }

 private:
  // q^gamma, from -log(q).
  OPS_INLINE T power(T minus_log_q) const {
    const T value = exp_neg(where(gamma < 0, -gamma, gamma) * minus_log_q);
    return where(gamma < 0, 1 / value, value);
  }
};

// With a `grad`, the result is the gradient of the logits. There is at least one logit.
struct FocalLoss {
  View2d logits;
  View2d labels;  // a class, `classes` for the background, or negative for a row to ignore
  View2d grad;    // like the logits, or with null data
  int classes;
  double positive_weight;
  double negative_weight;
  double gamma;
  void* result;  // dense, and of the logits' type

  OPS_INLINE bool is_backward() const { return grad.data != nullptr; }

  template <typename T>
  OPS_INLINE FocalRule<T> rule() const {
    constexpr double kMaxGamma = sizeof(T) == sizeof(float) ? 0x1p127 : 0x1p1023;  // finite in T
    return {static_cast<T>(positive_weight), static_cast<T>(negative_weight),
            static_cast<T>(clamp(gamma, -kMaxGamma, kMaxGamma))};
  }

  OPS_INLINE int64_t label(int row) const {
    const auto value = labels.at<int64_t>(row);
    // A uint64 that wraps round is too large, and must not pass for a row to ignore.
    return labels.dtype == DType::kUInt64 && value < 0 ? INT64_MAX : value;
  }
};

}  // namespace detection_ops
