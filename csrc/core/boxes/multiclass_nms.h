// multiclass_nms's problem: a detector's post-processing for a batch.
#pragma once

#include "core/box_format.h"
#include "core/boxes/overlap.h"
#include "core/boxes/sort_keys.h"

namespace detection_ops {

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
  StridedView
      boxes;  // [images, rows, classes, 4]. Shared boxes have a stride of 0 between classes.
  StridedView scores;  // [images, rows, classes]
  int images;          // at least one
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

}  // namespace detection_ops
