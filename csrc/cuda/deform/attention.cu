// Multi-scale deformable attention.
#include "cuda/deform/backward.cuh"
#include "cuda/deform/forward.cuh"
#include "cuda/deform/solve.h"

namespace detection_ops::cuda {
namespace {

// See sampling.cuh.
struct AttentionOp {
  static constexpr bool kSumsPoints = true;

  AttentionInputs in;
  void* grad_locations;
  void* grad_weights;

  // The index of its first sample.
  __device__ __forceinline__ int64_t query(Place place) const {
    const int64_t row = (int64_t{place.image} * in.queries + place.index) * in.heads + place.head;
    return opaque(row * in.points);
  }

  template <typename W>
  __device__ __forceinline__ RawSample<W> read(int64_t query, int point) const {
    const int64_t index = query + point;
    if (in.location_dtype == DType::kFloat32 && in.weight_dtype == DType::kFloat32) {
      const float* location = static_cast<const float*>(in.locations) + 2 * index;
      return {__ldg(location + 1), __ldg(location),
              __ldg(static_cast<const float*>(in.weights) + index)};
    }
    return {read_floating<W>(in.locations, in.location_dtype, 2 * index + 1),
            read_floating<W>(in.locations, in.location_dtype, 2 * index),
            read_floating<W>(in.weights, in.weight_dtype, index)};
  }

  template <typename W>
  __device__ __forceinline__ Sample<W> locate(const RawSample<W>& raw, int64_t, int,
                                              const Level& level) const {
    return {locate_normalized(raw.y, level.height), locate_normalized(raw.x, level.width),
            raw.weight};
  }

  __device__ __forceinline__ bool wants_gradients() const {
    return grad_locations != nullptr || grad_weights != nullptr;
  }

  template <typename W>
  __device__ __forceinline__ void write(const SampleGradient<W>& gradient, int64_t query, int point,
                                        const Level& level) const {
    const int64_t index = query + point;
    if (grad_weights != nullptr) {
      write_floating(grad_weights, in.weight_dtype, index, gradient.weight);
    }
    if (grad_locations == nullptr) return;
    const W x = gradient.x * static_cast<W>(level.width);
    const W y = gradient.y * static_cast<W>(level.height);
    if (in.location_dtype == DType::kFloat32) {
      const Vec<float, 2> pair = {static_cast<float>(x), static_cast<float>(y)};
      return store_pair(static_cast<float*>(grad_locations) + 2 * index, pair, true);
    }
    write_floating(grad_locations, in.location_dtype, 2 * index, x);
    write_floating(grad_locations, in.location_dtype, 2 * index + 1, y);
  }
};

Sampling sampling_of(const AttentionInputs& in) {
  return {in.batch,  in.heads,  in.channels, in.length,  in.queries,
          in.points, in.levels, in.value,    in.queries, FastDivmod(in.heads * in.channels)};
}

}  // namespace

void solve(const AttentionForward& problem, Context& context) {
  sample_maps(sampling_of(problem.inputs), AttentionOp{problem.inputs, nullptr, nullptr},
              tuning::kAttentionBlocks, problem.output, context);
}

void solve(const AttentionBackward& problem, Context& context) {
  const AttentionOp op = {problem.inputs, problem.grad_locations, problem.grad_weights};
  sample_maps_backward(sampling_of(problem.inputs), op, tuning::kAttentionBlocks,
                       problem.grad_output, {problem.grad_value, false, false}, context);
}

}  // namespace detection_ops::cuda
