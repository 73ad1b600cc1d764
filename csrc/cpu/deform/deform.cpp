// The deformable ops, one sample at a time.
#include <algorithm>
#include <vector>

#include "core/deform/sampler.h"
#include "cpu/common/threads.h"
#include "cpu/deform/solve.h"

namespace detection_ops::cpu {
namespace {

template <typename T>
struct Map {
  const T* data;
  int64_t stride_y, stride_x;
  int height, width;

  Wide<T> at(const Sample<Wide<T>>& s, int corner, int c) const {
    return widen(data[(s.y.low + corner / 2) * stride_y + (s.x.low + corner % 2) * stride_x + c]);
  }

  void add_to(Wide<T>& sum, const Sample<Wide<T>>& s, int c) const {
    if (!s.is_valid()) sum = quiet_nan<Wide<T>>();
    for (int k = 0; k < 4; ++k) {
      if (s.has_corner(k, height, width)) sum += s.weight_of(k) * at(s, k, c);
    }
  }

  template <typename Grad>
  SampleGradient<Wide<T>> backward(const Sample<Wide<T>>& s, int channels, const Grad& grad,
                                   Wide<T>* grad_map, int64_t pitch) const {
    using W = Wide<T>;
    if (!s.is_valid()) return {quiet_nan<W>(), quiet_nan<W>(), quiet_nan<W>()};
    if (s.is_outside()) return {};
    W dots[4] = {};
    for (int k = 0; k < 4; ++k) {
      if (!s.has_corner(k, height, width)) continue;
      const int64_t pixel = int64_t{s.y.low + k / 2} * width + s.x.low + k % 2;
      for (int c = 0; c < channels; ++c) {
        dots[k] += at(s, k, c) * grad(c);
        if (grad_map) grad_map[pixel * pitch + c] += s.weight_of(k) * grad(c);
      }
    }
    return s.gradient(dots);
  }
};

template <typename T, typename Visit>
void for_each_point(const AttentionInputs& in, int b, int m, int64_t row, const Visit& visit) {
  using W = Wide<T>;
  int start = 0;
  for (int l = 0; l < in.levels.count; ++l) {
    const int h = in.levels.heights[l], w = in.levels.widths[l];
    const Map<T> map{static_cast<const T*>(in.value.data) + in.value.offset(b, start, m),
                     w * in.value.strides[1], in.value.strides[1], h, w};
    for (int t = in.levels.first_point[l]; t < in.levels.first_point[l + 1]; ++t) {
      const int64_t i = row * in.points + t;
      visit(map, start, i,
            Sample<W>{
                locate_normalized(read_element<W>(in.locations, in.location_dtype, 2 * i + 1), h),
                locate_normalized(read_element<W>(in.locations, in.location_dtype, 2 * i), w),
                read_element<W>(in.weights, in.weight_dtype, i)});
    }
    start += h * w;
  }
}

template <typename T>
void run(const AttentionForward& problem) {
  const AttentionInputs& in = problem.inputs;
  for_each_task(int64_t{in.batch} * in.heads, [&](int64_t task) {
    const int b = task / in.heads, m = task % in.heads;
    for (int q = 0; q < in.queries; ++q) {
      const int64_t row = (int64_t{b} * in.queries + q) * in.heads + m;
      std::vector<Wide<T>> sums(in.channels);
      for_each_point<T>(in, b, m, row, [&](const auto& map, int, int64_t, const auto& s) {
        for (int c = 0; c < in.channels; ++c) map.add_to(sums[c], s, c);
      });
      for (int c = 0; c < in.channels; ++c) {
        static_cast<T*>(problem.output)[row * in.channels + c] = narrow<T>(sums[c]);
      }
    }
  });
}

template <typename T>
void run(const AttentionBackward& problem) {
  const AttentionInputs& in = problem.inputs;
  const int64_t depth = in.channels;
  for_each_task(int64_t{in.batch} * in.heads, [&](int64_t task) {
    const int b = task / in.heads, m = task % in.heads;
    std::vector<Wide<T>> sums(in.length * depth);
    for (int q = 0; q < in.queries; ++q) {
      const int64_t row = (int64_t{b} * in.queries + q) * in.heads + m;
      const T* grad = static_cast<const T*>(problem.grad_output) + row * depth;
      for_each_point<T>(in, b, m, row, [&](const auto& map, int start, int64_t i, const auto& s) {
        const auto g = map.backward(
            s, in.channels, [&](int c) { return widen(grad[c]); }, sums.data() + start * depth,
            depth);
        if (problem.grad_weights)
          write_floating(problem.grad_weights, in.weight_dtype, i, g.weight);
        if (!problem.grad_locations) return;
        write_floating(problem.grad_locations, in.location_dtype, 2 * i, g.x * map.width);
        write_floating(problem.grad_locations, in.location_dtype, 2 * i + 1, g.y * map.height);
      });
    }
    for (int64_t i = 0; problem.grad_value && i < in.length * depth; ++i) {
      const int64_t row = (int64_t{b} * in.length + i / depth) * in.heads + m;
      static_cast<T*>(problem.grad_value)[row * depth + i % depth] = narrow<T>(sums[i]);
    }
  });
}

int64_t column_index(const ConvInputs& in, int n, int pixel, int k, int c) {
  const int depth = in.input.channels / in.groups;
  const int64_t row = (int64_t{c / depth} * in.input.count + n) * in.pixels.size();
  return ((row + pixel - in.pixels.begin) * in.y.kernel * in.x.kernel + k) * depth + c % depth;
}

template <typename T, typename Visit>
void for_each_tap(const ConvInputs& in, const Visit& visit) {
  using W = Wide<T>;
  const int taps = in.y.kernel * in.x.kernel, depth = in.input.channels / in.offset_groups;
  for_each_task(int64_t{in.input.count} * in.offset_groups, [&](int64_t task) {
    const int n = task / in.offset_groups, g = task % in.offset_groups;
    const Map<T> map{in.input.at<T>(n, g * depth), in.input.stride_y, in.input.stride_x,
                     in.input.height, in.input.width};
    for (int pixel = in.pixels.begin; pixel < in.pixels.end; ++pixel) {
      const int y = pixel / in.offset.width, x = pixel % in.offset.width;
      for (int k = 0; k < taps; ++k) {
        const int plane = g * taps + k;
        const auto offset = [&](int axis) {
          return read_element<W>(in.offset.data, in.offset_dtype,
                                 in.offset.offset(n, 2 * plane + axis, y, x));
        };
        const W weight = in.mask.data ? read_element<W>(in.mask.data, in.mask_dtype,
                                                        in.mask.offset(n, plane, y, x))
                                      : 1;
        visit(
            map, n, g * depth, depth, plane, y, x,
            [&](int c) { return column_index(in, n, pixel, k, g * depth + c); },
            Sample<W>{locate_tap(in.y, y, k / in.x.kernel, offset(0), map.height),
                      locate_tap(in.x, x, k % in.x.kernel, offset(1), map.width), weight});
      }
    }
  });
}

template <typename T>
void run(const DeformIm2Col& problem) {
  for_each_tap<T>(problem.inputs, [&](const auto& map, int, int, int depth, int, int, int,
                                      const auto& index, const auto& s) {
    for (int c = 0; c < depth; ++c) {
      Wide<T> sum = 0;
      map.add_to(sum, s, c);
      static_cast<T*>(problem.columns)[index(c)] = narrow<T>(sum);
    }
  });
}

template <typename T>
void run(const DeformCol2Im& problem) {
  using W = Wide<T>;
  const ConvInputs& in = problem.inputs;
  const View4d &sums = problem.grad_input, &offset = problem.grad_offset, &mask = problem.grad_mask;
  if (sums.data && in.pixels.begin == 0) std::fill_n(sums.at<W>(0), sums.elements(), W{0});
  for_each_tap<T>(in, [&](const auto& map, int n, int first, int depth, int plane, int y, int x,
                          const auto& index, const auto& s) {
    const auto g = map.backward(
        s, depth,
        [&](int c) { return widen(static_cast<const T*>(problem.grad_columns)[index(c)]); },
        sums.data ? sums.at<W>(n, first) : nullptr, in.input.channels);
    if (mask.data) write_floating(mask.data, in.mask_dtype, mask.offset(n, plane, y, x), g.weight);
    if (!offset.data) return;
    write_floating(offset.data, in.offset_dtype, offset.offset(n, 2 * plane, y, x), g.y);
    write_floating(offset.data, in.offset_dtype, offset.offset(n, 2 * plane + 1, y, x), g.x);
  });
}

}  // namespace

void solve(const AttentionForward& problem) {
  visit_floating(problem.inputs.value.dtype, [&](auto value) { run<decltype(value)>(problem); });
}

void solve(const AttentionBackward& problem) {
  visit_floating(problem.inputs.value.dtype, [&](auto value) { run<decltype(value)>(problem); });
}

void solve(const DeformIm2Col& problem) {
  visit_floating(problem.inputs.dtype, [&](auto value) { run<decltype(value)>(problem); });
}

void solve(const DeformCol2Im& problem) {
  visit_floating(problem.inputs.dtype, [&](auto value) { run<decltype(value)>(problem); });
}

}  // namespace detection_ops::cpu
