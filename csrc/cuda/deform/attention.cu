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
  bool usual;  // float32, in aligned pairs

  explicit AttentionOp(const AttentionInputs& inputs, void* locations = nullptr,
                       void* weights = nullptr)
      : in(inputs), grad_locations(locations), grad_weights(weights) {
    const uintptr_t addresses =
        reinterpret_cast<uintptr_t>(in.locations) | reinterpret_cast<uintptr_t>(grad_locations);
    usual = in.location_dtype == DType::kFloat32 && in.weight_dtype == DType::kFloat32 &&
            addresses % sizeof(Vec<float, 2>) == 0;
  }

  // The index of its first sample.
  __device__ __forceinline__ int64_t query(Place place) const {
    const uint64_t query = uint64_t{place.image} * static_cast<unsigned>(in.queries) + place.index;
    const uint64_t row = query * static_cast<unsigned>(in.heads) + place.head;
    return opaque(static_cast<int64_t>(row * static_cast<unsigned>(in.points)));
  }

  template <typename W>
  __device__ __forceinline__ RawSample<W> read(int64_t query, int point) const {
    const int64_t index = query + point;
    if (usual) {
      const auto location = load_if<2>(true, static_cast<const float*>(in.locations) + 2 * index);
      return {location.at[1], location.at[0], __ldg(static_cast<const float*>(in.weights) + index)};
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
    const W x = gradient.x * static_cast<W>(level.width);
    const W y = gradient.y * static_cast<W>(level.height);
    if (usual && grad_locations != nullptr && grad_weights != nullptr) {
      static_cast<float*>(grad_weights)[index] = static_cast<float>(gradient.weight);
      return store_words(static_cast<float*>(grad_locations) + 2 * index,
                         Vec<float, 2>{static_cast<float>(x), static_cast<float>(y)});
    }
    if (grad_weights != nullptr) {
      write_floating(grad_weights, in.weight_dtype, index, gradient.weight);
    }
    if (grad_locations == nullptr) return;
    write_floating(grad_locations, in.location_dtype, 2 * index, x);
    write_floating(grad_locations, in.location_dtype, 2 * index + 1, y);
  }
};

Sampling sampling_of(const AttentionInputs& in) {
  return {in.batch,
          in.heads,
          in.channels,
          in.length,
          in.queries,
          in.points,
          Levels(in.levels, in.length),
          in.value,
          RowLayout(in.batch, in.queries, 1, in.heads * in.channels)};
}

}  // namespace

void solve(const AttentionForward& problem, Context& context) {
  sample_maps(sampling_of(problem.inputs), AttentionOp(problem.inputs), problem.output, context);
}

void solve(const AttentionBackward& problem, Context& context) {
  const AttentionOp op(problem.inputs, problem.grad_locations, problem.grad_weights);
  sample_maps_backward(sampling_of(problem.inputs), op, problem.grad_output,
                       {problem.grad_value, false, false}, context);
}

}  // namespace detection_ops::cuda
