// The gradient of pasted masks, which reads only each box's pixels. A task takes a mask. For each
// row of texels, it sums the rows of pixels that read it into a line buffer, and then sums across
// that.

#include <algorithm>
#include <vector>

#include "cpu/common/threads.h"
#include "cpu/masks/solve.h"

namespace detection_ops::cpu {

namespace {

// Reused from mask to mask.
template <typename W>
struct Buffers {
  std::vector<Lerp<W>> lerps;  // of the box's columns
  std::vector<W> line;
  std::vector<W> sums;
};

template <typename T>
void add_row(const T* pixels, int64_t stride, Wide<T> weight, std::vector<Wide<T>>& line) {
  const auto size = static_cast<int64_t>(line.size());
  Wide<T>* __restrict sums = line.data();
  if (stride == 1) {  // apart, so that it vectorises
    for (int64_t x = 0; x < size; ++x) sums[x] += weight * widen(pixels[x]);
  } else {
    for (int64_t x = 0; x < size; ++x) sums[x] += weight * widen(pixels[x * stride]);
  }
}

template <typename T>
void run_mask(const PasteMasksBackward& problem, int index, Buffers<Wide<T>>& buffers) {
  using W = Wide<T>;
  auto& [lerps, line, sums] = buffers;
  const View4d& images = problem.images;
  const PlacedMask<T> mask = problem.placed<T>(index);
  const Span columns = mask.columns.pixels;
  lerps.resize(columns.size());
  for (int x = columns.begin; x < columns.end; ++x) lerps[x - columns.begin] = mask.columns.at(x);

  const int width = problem.masks.width;
  for (int row = 0; row < problem.masks.height; ++row) {
    line.assign(columns.size(), 0);
    const Span rows = columns.empty() ? Span{} : mask.rows.pixels_reading(row);
    for (int y = rows.begin; y < rows.end; ++y) {
      const W weight = mask.rows.at(y).gradient(row, 1);
      if (weight != 0)
        add_row(images.at<T>(index, 0, y, columns.begin), images.stride_x, weight, line);
    }
    // From the padding before the first texel to one past that after the last.
    sums.assign(size_t{3} + width, 0);
    for (int x = 0; x < columns.size(); ++x) {
      const Lerp<W> lerp = lerps[x];
      sums[lerp.first + 1] += lerp.gradient(lerp.first, line[x]);
      sums[lerp.first + 2] += lerp.gradient(lerp.first + 1, line[x]);
    }
    std::transform(&sums[1], &sums[1] + width, problem.masks.at<T>(index, 0, row), AsValue<T>{});
  }
}

}  // namespace

void solve(const PasteMasksBackward& problem) {
  visit_floating(problem.dtype, [&](auto value) {
    using T = decltype(value);
    for_each_task<Buffers<Wide<T>>>(problem.masks.count, [&](int64_t index, auto& buffers) {
      run_mask<T>(problem, static_cast<int>(index), buffers);
    });
  });
}

}  // namespace detection_ops::cpu
