#include "ops/roi/arguments.h"

namespace detection_ops {

RoiSource read_boxes(const Checks& check, const std::vector<Tensor>& boxes, bool per_image,
                     const std::vector<double>& scales, int64_t images, BoxFormat format) {
  const auto levels = static_cast<int>(scales.size());
  check_extent(check, "levels times images", levels * images);
  RoiSource source{};
  source.format = format;
  source.decoder.levels = levels;
  source.decoder.images = static_cast<int>(images);
  for (int level = 0; level < levels; ++level) {
    const double scale = scales[level];
    check.that(is_finite(scale) && scale > 0, levels == 1 ? "spatial_scale" : "spatial_scales",
               "positive and finite", scale);
    source.decoder.scales[level] = scale;
  }

  check.that(per_image || boxes.size() == 1, "boxes", "one tensor unless per_image", boxes.size());
  source.tables.reserve(boxes.size());
  for (const Tensor& tensor : boxes) {
    const auto image = static_cast<int>(source.tables.size());
    const std::string name = per_image ? "boxes[" + std::to_string(image) + "]" : "boxes";
    check.boxes(tensor, name, per_image ? "L" : "K", {Checks::kAny}, format, per_image ? 0 : 1);
    check.real(tensor, name);
    const View2d table = view_2d(tensor);
    check_extent(check, "the box count", int64_t{source.count} + table.rows);
    source.tables.push_back({table, per_image ? image : BoxTable::kImageInRow, source.count});
    source.count += table.rows;
  }
  return source;
}

void check_output_size(const Checks& check, int64_t height, int64_t width) {
  for (const int64_t side : {height, width}) {
    check.that(side >= 1 && side <= kMaxOutputSide, "output_size", "from 1 to 32768", side);
  }
}

void check_extent(const Checks& check, const char* name, int64_t size) {
  check.that(size >= 0 && size <= kMaxExtent, name, "from 0 to 2^31 - 2^16", size);
}

}  // namespace detection_ops
