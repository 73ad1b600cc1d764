// multiclass_nms's problem: a detector's post-processing for a batch.
#pragma once

#include "core/boxes/rotated_overlap.h"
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
  // [images, rows, classes, fields]. Shared boxes have a stride of 0 between classes.
  StridedView boxes;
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

  // Of an upright box. Not sanitised.
  template <typename T>
  OPS_INLINE Box<T> corners(int image, uint32_t index) const {
    const Fields<T> at = fields_of<T>(image, index);
    const T x = at(0), y = at(1), width = at(2), height = at(3);
    if (format == BoxFormat::kXyxy) return {x, y, width, height};
    if (format == BoxFormat::kXywh) return {x, y, x + width, y + height};
    return {x - width / 2, y - height / 2, x + width / 2, y + height / 2};
  }

  template <typename T>
  OPS_INLINE Box<T> box(const Overlap<T>& overlap, int image, uint32_t index) const {
    return overlap.sanitised(corners<T>(image, index));
  }

  template <typename T>
  OPS_INLINE RotatedShape<T> box(const RotatedOverlap<T>& overlap, int image,
                                 uint32_t index) const {
    return overlap.sanitised(read_rectangle(format, fields_of<double>(image, index)));
  }

  // Calls `emit(i, value)` for the box's fields as they are returned: xyxy, or rotated as they
  // came.
  template <typename Geometry, typename Emit>
  OPS_INLINE void for_each_field(int image, uint32_t index, const Emit& emit) const {
    using T = typename Geometry::Scalar;
    if constexpr (Geometry::kRotated) {
      const Fields<T> at = fields_of<T>(image, index);
      for (int i = 0; i < field_count(format); ++i) emit(i, at(i));
    } else {
      const Box<T> box = corners<T>(image, index);
      emit(0, box.x1);
      emit(1, box.y1);
      emit(2, box.x2);
      emit(3, box.y2);
    }
  }

  template <typename Geometry>
  OPS_INLINE void write(int image, int place, uint32_t index) const {
    const int row = row_of(index);
    const int label = label_of(index);
    const int64_t at = int64_t{image} * max_detections + place;
    const auto score = scores.at<double>(scores.offset(image, row, label));
    for_each_field<Geometry>(image, index, [&](int i, typename Geometry::Scalar value) {
      write_floating(found.boxes, boxes.dtype, fields<Geometry>() * at + i, value);
    });
    write_rest(at, score, label, row);
  }

  template <typename Geometry>
  OPS_INLINE void pad(int image, int place) const {
    const int64_t at = int64_t{image} * max_detections + place;
    for (int i = 0; i < fields<Geometry>(); ++i) {
      write_floating(found.boxes, boxes.dtype, fields<Geometry>() * at + i, 0.0F);
    }
    write_rest(at, 0, -1, -1);
  }

  bool in_float64() const { return needs_float64(boxes.dtype); }

 private:
  template <typename T>
  struct Fields {
    const StridedView& boxes;
    int64_t first;

    OPS_INLINE T operator()(int i) const { return boxes.at<T>(first + i * boxes.strides[3]); }
  };

  template <typename T>
  OPS_INLINE Fields<T> fields_of(int image, uint32_t index) const {
    return {boxes, boxes.offset(image, row_of(index), label_of(index))};
  }

  template <typename Geometry>
  OPS_INLINE int fields() const {
    return Geometry::kRotated ? field_count(format) : 4;
  }

  OPS_INLINE void write_rest(int64_t at, double score, int label, int row) const {
    write_floating(found.scores, scores.dtype, at, score);
    found.labels[at] = label;
    found.indices[at] = row;
  }
};

}  // namespace detection_ops
