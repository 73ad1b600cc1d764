// Pasting masks, as a separable resize. A task writes a band of rows of one image. It resizes each
// row of texels once, so that a pixel in the box costs one lerp between two dense rows.
#include <algorithm>
#include <limits>
#include <vector>

#include "cpu/common/memory.h"
#include "cpu/common/threads.h"
#include "cpu/masks/solve.h"
#include "cpu/masks/tuning.h"

namespace detection_ops::cpu {
namespace {

// Two successive rows of texels, resized to the box's columns.
template <typename T>
class ResizedRows {
 public:
  explicit ResizedRows(const PlacedMask<T>& mask) : mask_(mask) {}

  void move_to(int first) {
    if (first == first_) return;
    if (first == first_ + 1) {
      upper_.swap(lower_);
    } else {
      resize(first, upper_);
    }
    resize(first + 1, lower_);
    first_ = first;
  }

  const Wide<T>* upper() const { return upper_.data(); }
  const Wide<T>* lower() const { return lower_.data(); }

 private:
  void resize(int row, std::vector<Wide<T>>& values) const {
    const Span pixels = mask_.columns.pixels;
    values.resize(pixels.size());
    for (int x = pixels.begin; x < pixels.end; ++x) {
      values[x - pixels.begin] = mask_.sample_row(row, mask_.columns.at(x));
    }
  }

  const PlacedMask<T>& mask_;
  int first_ = std::numeric_limits<int>::min();
  std::vector<Wide<T>> upper_;
  std::vector<Wide<T>> lower_;
};

template <typename T, typename Store>
void paste_band(const PasteMasks& problem, int index, Span band, Store store) {
  using Pixel = typename Store::Pixel;
  const int width = problem.images.width;
  const PlacedMask<T> mask = problem.placed<T>(index);
  const Span columns = mask.columns.pixels;
  const Pixel background = store(0);
  ResizedRows<T> rows(mask);
  for (int y = band.begin; y < band.end; ++y) {
    auto* line = problem.images.at<Pixel>(index, 0, y);
    std::fill_n(line, width, background);
    if (!mask.covers({y, y + 1}, {0, width})) continue;
    const Lerp<Wide<T>> lerp = mask.rows.at(y);
    rows.move_to(lerp.first);
    std::transform(rows.upper(), rows.upper() + columns.size(), rows.lower(), line + columns.begin,
                   [=](Wide<T> upper, Wide<T> lower) { return store(lerp.of(upper, lower)); });
  }
}

}  // namespace

void solve(const PasteMasks& problem) {
  const View4d& images = problem.images;
  const int height = clamp(tuning::kPastePixelsPerTask / images.width, 1, images.height);
  const int64_t bands = ceil_div(int64_t{images.height}, height);
  problem.visit_types([&](auto texel, auto store) {
    prefer_huge_pages(images.data, images.elements() * int64_t{sizeof(store(0))});
    // Tasks that run together are in different images where they can be, and so on different pages.
    for_each_task(images.count * bands, [&](int64_t task) {
      const auto first = static_cast<int>(task / images.count * height);
      paste_band<decltype(texel)>(problem, static_cast<int>(task % images.count),
                                  {first, first + min(height, images.height - first)}, store);
    });
  });
}

}  // namespace detection_ops::cpu
