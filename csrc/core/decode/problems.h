// The boxes and scores that each stage of an R-CNN hands to `multiclass_nms`. A filtered box gets a
// score of minus infinity, which passes no threshold.
#pragma once

#include "core/decode/box_decoder.h"

namespace detection_ops {

// Some images of a batch: few enough that their sizes travel as a kernel's arguments.
struct DecodeProblem {
  static constexpr int kMaxImages = 32;

  BoxDecoder decoder;
  View2d scores;
  int rows;     // of the results, for each image
  int columns;  // of the resulting scores
  void* result_boxes;
  void* result_scores;
  int first_image;
  int images;
  ImageSize sizes[kMaxImages];

  template <typename T>
  OPS_INLINE void write_box(int64_t index, const Vec4<T>& box) const {
    for (int i = 0; i < 4; ++i) {
      write_floating(result_boxes, decoder.box_type, 4 * index + i, box.values[i]);
    }
  }

  OPS_INLINE void write_score(int64_t index, double score, bool wanted) const {
    const auto never = bit_cast<float>(0xff800000U);
    write_floating(result_scores, scores.dtype, index, wanted ? score : never);
  }

  // Calls `visit` with a value of the type to compute in.
  template <typename Visit>
  void visit_type(const Visit& visit) const {
    if (decoder.delta_type == DType::kFloat64) return visit(double{});
    visit(float{});
  }
};

// One level of a region proposal network's output.
struct AnchorLevel {
  StridedView deltas;  // [B, 4A, height, width]
  View2d cell;         // [A, 4]: the anchors of the first position
  View2d chosen;       // [B, K] anchors, numbered by row, then column, then place in the cell
  int height;
  int width;
  int stride_y;
  int stride_x;
  int first_row;  // of the results

  // False if the level has no such anchor.
  template <typename T>
  OPS_INLINE bool read(int image, int64_t number, Vec4<T>& anchor, Vec4<T>& its_deltas) const {
    if (number < 0 || cell.rows == 0 || number / cell.rows >= int64_t{height} * width) return false;
    const auto place = static_cast<int>(number % cell.rows);
    const auto y = static_cast<int>(number / cell.rows / width);
    const auto x = static_cast<int>(number / cell.rows % width);
    for (int i = 0; i < 4; ++i) {
      const int64_t pixels = i % 2 == 0 ? int64_t{x} * stride_x : int64_t{y} * stride_y;
      const double shift = rounded_to(cell.dtype, static_cast<double>(pixels));
      anchor.values[i] = static_cast<T>(rounded_to(cell.dtype, shift + cell.at<double>(place, i)));
      its_deltas.values[i] =
          deltas.at<T>(deltas.offset(image, 4 * place + i, y) + x * deltas.strides[3]);
    }
    return true;
  }
};

// A box for each chosen anchor, with its score in its level's column. `scores` are [B, rows].
struct DecodeProposals : DecodeProblem {
  static constexpr int kMaxLevels = 8;

  AnchorLevel levels[kMaxLevels];
  double min_score;

  OPS_INLINE int64_t boxes_per_image() const { return rows; }

  // `image` counts from `first_image`.
  template <typename T>
  OPS_INLINE void decode(int image, int row) const {
    int column = columns - 1;
    while (column > 0 && row < levels[column].first_row) --column;
    const AnchorLevel& level = levels[column];
    const int in_batch = first_image + image;
    const auto number = level.chosen.at<int64_t>(in_batch, row - level.first_row);
    const auto score = scores.at<double>(in_batch, row);

    Vec4<T> anchor{};
    Vec4<T> deltas{};
    const bool exists = level.read(in_batch, number, anchor, deltas);
    const Vec4<T> box = exists ? decoder.decode(anchor, deltas, sizes[image]) : Vec4<T>{};
    const bool wanted =
        exists && decoder.large_enough(box) && score >= rounded_to(scores.dtype, min_score);
    const int64_t index = int64_t{in_batch} * rows + row;
    write_box(index, box);
    for (int i = 0; i < columns; ++i) {
      write_score(index * columns + i, score, wanted && i == column);
    }
  }
};

// A box for each proposal and class. `scores` are [R, columns], for all the images' proposals in
// turn. The background, class 0, and the rows that pad an image get empty boxes.
struct DecodeDetections : DecodeProblem {
  View2d deltas;  // [R, 4 * columns]
  View2d proposals[kMaxImages];
  int first_rows[kMaxImages];  // of each image, in `scores` and `deltas`

  OPS_INLINE int64_t boxes_per_image() const { return int64_t{rows} * columns; }

  // `image` counts from `first_image`.
  template <typename T>
  OPS_INLINE void decode(int image, int item) const {
    const int row = item / columns;
    const int label = item % columns;
    const bool exists = label > 0 && row < proposals[image].rows;
    Vec4<T> box{};
    double score = 0;
    if (exists) {
      const int in_batch = first_rows[image] + row;
      Vec4<T> proposal{};
      Vec4<T> its_deltas{};
      for (int i = 0; i < 4; ++i) {
        proposal.values[i] = proposals[image].at<T>(row, i);
        its_deltas.values[i] = deltas.at<T>(in_batch, 4 * label + i);
      }
      box = decoder.decode(proposal, its_deltas, sizes[image]);
      score = scores.at<double>(in_batch, label);
    }
    const int64_t index = (first_image + image) * boxes_per_image() + item;
    write_box(index, box);
    write_score(index, score, exists && decoder.large_enough(box));
  }
};

}  // namespace detection_ops
