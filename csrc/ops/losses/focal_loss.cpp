// Sigmoid focal loss: schemas, checks and allocation.
#include "cpu/losses/solve.h"
#include "cuda/losses/solve.h"
#include "ops/checks.h"
#include "ops/twins.h"

namespace detection_ops {
namespace {

// `grad` is null in the forward pass. With no `alpha`, positives and negatives both weigh 1.
template <typename Twin>
Tensor evaluate(const char* op, const Tensor* grad, const Tensor& logits, const Tensor& labels,
                std::optional<double> alpha, double gamma) {
  const Checks check(op, logits);
  check.tensor(logits, "logits", "[N, C]", {Checks::kAny, Checks::kAny});
  check.floating(logits, "logits");
  const int64_t rows = logits.size(0);
  const int64_t classes = logits.size(1);
  check.tensor(labels, "labels", "[N]", {rows});
  check.integer(labels, "labels");
  if (grad) {
    check.tensor(*grad, "grad", "[N, C]", {rows, classes});
    check.has_type(*grad, "grad", logits.scalar_type());
  }
  const double weight = alpha.value_or(1);
  check.that(is_finite(weight), "alpha", "finite", weight);
  check.that(is_finite(gamma), "gamma", "finite", gamma);

  Tensor result = allocate_dense(logits, logits.scalar_type(), {rows, classes});
  if (result.numel() > 0) {
    Twin::solve(FocalLoss{view_2d(logits), view_2d(labels), grad ? view_2d(*grad) : View2d{},
                          static_cast<int>(classes), weight, alpha ? 1 - weight : 1, gamma,
                          result.mutable_data_ptr()},
                logits);
  }
  return result;
}

template <typename Twin>
Tensor focal_loss(const Tensor& logits, const Tensor& labels, std::optional<double> alpha,
                  double gamma) {
  return evaluate<Twin>("focal_loss", nullptr, logits, labels, alpha, gamma);
}

template <typename Twin>
Tensor focal_loss_backward(const Tensor& grad, const Tensor& logits, const Tensor& labels,
                           std::optional<double> alpha, double gamma) {
  return evaluate<Twin>("focal_loss_backward", &grad, logits, labels, alpha, gamma);
}

template <typename Twin>
void implement(Library& library) {
  library.impl("focal_loss", TORCH_BOX(&focal_loss<Twin>));
  library.impl("focal_loss_backward", TORCH_BOX(&focal_loss_backward<Twin>));
}

}  // namespace

// Exported programs store these schemas. They may gain arguments with defaults, and nothing else.
STABLE_TORCH_LIBRARY_FRAGMENT(detection_ops, library) {
  library.def("focal_loss(Tensor logits, Tensor labels, float? alpha, float gamma) -> Tensor");
  library.def(
      "focal_loss_backward(Tensor grad, Tensor logits, Tensor labels, float? alpha, float gamma) "
      "-> Tensor");
}

OPS_REGISTER_TWINS(implement)

}  // namespace detection_ops
