// The problems of the ops on boxes. See problems.h.
#pragma once

#include "core/decay.h"
#include "core/order.h"
#include "core/overlap.h"

namespace detection_ops {

// Integer boxes are compared in float64, where areas below 2^53 are exact.
OPS_INLINE bool needs_float64(DType dtype) {
  return dtype == DType::kFloat64 || !is_floating(dtype);
}

struct OverlapRule {
  double threshold = 0;
  int offset = 0;
  Metric metric = Metric::kIou;

  template <typename T>
  OPS_INLINE Overlap<T> in() const {
    return {static_cast<T>(threshold), static_cast<T>(offset), metric};
  }
};

// `solve` returns how many boxes it kept.
struct Nms {
  Table boxes;
  Table scores;
  Table groups;  // one group if its data is null
  OverlapRule rule;
  int max_output;  // from 1 to the number of boxes
  int64_t* kept;   // room for max_output indices

  OPS_INLINE bool grouped() const { return groups.data != nullptr; }

  template <typename T>
  OPS_INLINE Box<T> box(int row) const {
    return rule.in<T>().sanitised(
        {boxes.at<T>(row, 0), boxes.at<T>(row, 1), boxes.at<T>(row, 2), boxes.at<T>(row, 3)});
  }

  bool in_float64() const { return needs_float64(boxes.dtype); }
};

// Scores never rise, so the order of choice over all groups is the order of the final scores.
struct SoftNms : Nms {
  bool gaussian;
  double sigma;
  double least_score;
  void* kept_scores;  // room for max_output, of the scores' type

  template <typename T>
  OPS_INLINE Decay<T> decay() const {
    return {rule.in<T>(), gaussian, static_cast<T>(sigma), static_cast<T>(least_score)};
  }

  template <typename T>
  OPS_INLINE void write(int place, int row, T score) const {
    kept[place] = row;
    write_floating(kept_scores, scores.dtype, place, score);
  }

  bool decays_in_float64() const { return in_float64() || scores.dtype == DType::kFloat64; }
};

// Exported programs store these numbers.
enum class BoxFormat : uint8_t { kXyxy = 0, kXywh = 1, kCxcywh = 2 };

// Dense, with max_detections rows for each image.
struct Detections {
  void* boxes;  // of the boxes' type, or float64 for integers
  void* scores;
  int64_t* labels;
  int64_t* indices;
  int64_t* counts;
};

// A candidate is a row and a label. Its index, `row * classes + label`, breaks ties.
struct MulticlassNms {
  Array boxes;   // [images, rows, classes, 4]. Shared boxes have a stride of 0 between classes.
  Array scores;  // [images, rows, classes]
  int images;    // at least one
  int rows;
  int classes;
  BoxFormat format;
  double score_threshold;
  OverlapRule rule;
  bool class_agnostic;
  bool multi_label;
  int max_candidates;
  int max_detections;
  Detections found;

  template <typename Score>
  OPS_INLINE bool passes(Score score) const {
    return score > static_cast<Score>(score_threshold);
  }

  // Whether a class's scores are closer in memory than a row's, as in YOLO's output.
  OPS_INLINE bool scores_run_along_rows() const {
    return classes == 1 || (rows > 1 && scores.strides[1] < scores.strides[2]);
  }

  OPS_INLINE int row_of(uint32_t index) const { return static_cast<int>(index) / classes; }
  OPS_INLINE int label_of(uint32_t index) const { return static_cast<int>(index) % classes; }
  OPS_INLINE int group_of(uint32_t index) const { return class_agnostic ? 0 : label_of(index); }

  // Not sanitised.
  template <typename T>
  OPS_INLINE Box<T> corners(int image, uint32_t index) const {
    const int64_t first = boxes.offset(image, row_of(index), label_of(index));
    const auto at = [&](int column) { return boxes.at<T>(first + column * boxes.strides[3]); };
    const T x = at(0), y = at(1), width = at(2), height = at(3);
    if (format == BoxFormat::kXyxy) return {x, y, width, height};
    if (format == BoxFormat::kXywh) return {x, y, x + width, y + height};
    return {x - width / 2, y - height / 2, x + width / 2, y + height / 2};
  }

  template <typename T>
  OPS_INLINE void write(int image, int place, uint32_t index) const {
    const int row = row_of(index);
    const int label = label_of(index);
    write_row(image, place, corners<T>(image, index),
              scores.at<double>(scores.offset(image, row, label)), label, row);
  }

  OPS_INLINE void pad(int image, int place) const {
    write_row(image, place, Box<float>{}, 0, -1, -1);
  }

  bool in_float64() const { return needs_float64(boxes.dtype); }

 private:
  template <typename T>
  OPS_INLINE void write_row(int image, int place, const Box<T>& box, double score, int label,
                            int row) const {
    const int64_t at = int64_t{image} * max_detections + place;
    write_floating(found.boxes, boxes.dtype, 4 * at, box.x1);
    write_floating(found.boxes, boxes.dtype, 4 * at + 1, box.y1);
    write_floating(found.boxes, boxes.dtype, 4 * at + 2, box.x2);
    write_floating(found.boxes, boxes.dtype, 4 * at + 3, box.y2);
    write_floating(found.scores, scores.dtype, at, score);
    found.labels[at] = label;
    found.indices[at] = row;
  }
};

// The boxes of one side of a BoxIou: [batch, count, 4].
struct BoxSets {
  Array boxes;
  int count;

  template <typename T>
  OPS_INLINE Box<T> box(int set, int row) const {
    const auto at = [&](int column) { return boxes.at<T>(boxes.offset(set, row, column)); };
    return OverlapRule{}.in<T>().sanitised({at(0), at(1), at(2), at(3)});
  }
};

// There is at least one pair.
struct BoxIou {
  BoxSets rows;
  BoxSets columns;
  int batch;
  DType dtype;  // of the result: float32 or float64
  void* iou;    // dense [batch, rows, columns]

  OPS_INLINE int64_t offset(int set, int row, int column) const {
    return (int64_t{set} * rows.count + row) * columns.count + column;
  }

  // Calls `visit` with values of the type to compute in and of the result's type.
  template <typename Visit>
  void visit_types(const Visit& visit) const {
    if (dtype == DType::kFloat64) return visit(double{}, double{});
    const bool wide = needs_float64(rows.boxes.dtype) || needs_float64(columns.boxes.dtype);
    return wide ? visit(double{}, float{}) : visit(float{}, float{});
  }
};

}  // namespace detection_ops
