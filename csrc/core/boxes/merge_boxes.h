// merge_boxes: greedy NMS in which each kept box absorbs those that it suppresses.
//
// A cluster is reduced by integer minima, maxima and fixed-point sums. Those are associative, so
// atomics in any order give the same bits, on either device. An `Update` policy supplies them.
#pragma once

#include "core/boxes/nms.h"

namespace detection_ops {

// One kept box and its members.
struct Cluster {
  int64_t hull[4];  // their bounding box, as ordered_bits
  int64_t size;
  // Fixed point: the weights, and the weighted corners relative to the kept box's.
  int64_t weight;
  int64_t offsets[4];
};

// Integers in the order of the doubles whose bits they are, and back: the flip is its own inverse.
OPS_INLINE int64_t ordered_bits(int64_t bits) {
  return bits < 0 ? bits ^ INT64_MAX : bits;
}

// Nms::max_output is the number of boxes. `solve` returns the number of clusters. Each step below
// is done for all clusters or rows before the next.
struct MergeBoxes : Nms {
  bool weighted;
  void* merged_boxes;   // dense, with room for all: of the boxes' type, or float64 for integers
  void* merged_scores;  // likewise
  int64_t* owners;      // each row's cluster

  OPS_INLINE Cluster start(int index) const {
    Cluster cluster = {{}, 1, 0, {}};
    for (int i = 0; i < 4; ++i) cluster.hull[i] = ordered_corner(kept[index], i);
    return cluster;
  }

  template <typename Update>
  OPS_INLINE void extend(int row, int index, Cluster& cluster) const {
    if (row == kept[index]) return;
    Update::add(cluster.size, 1);
    for (int i = 0; i < 2; ++i) {
      Update::minimize(cluster.hull[i], ordered_corner(row, i));
      Update::maximize(cluster.hull[i + 2], ordered_corner(row, i + 2));
    }
  }

  // Only if `weighted`.
  template <typename Update>
  OPS_INLINE void accumulate(int row, int index, Cluster& cluster) const {
    if (cluster.size == 1) return;
    const int64_t leader = kept[index];
    const auto score = scores.at<double>(row);
    const auto best = scores.at<double>(leader);
    const double relative = row == leader || score == best ? 1 : score > 0 ? score / best : 0;
    // Each term is at most this, so that their sum fits.
    const double weight = relative * (0x1p62 / static_cast<double>(cluster.size));
    Update::add(cluster.weight, static_cast<int64_t>(weight));
    for (int i = 0; i < 4; ++i) {
      const double offset = boxes.at<double>(row, i) / 2 - boxes.at<double>(leader, i) / 2;
      if (offset == 0) continue;
      Update::add(cluster.offsets[i],
                  static_cast<int64_t>(weight * (offset / half_side(cluster, i))));
    }
  }

  OPS_INLINE void finish(int index, const Cluster& cluster) const {
    const int64_t leader = kept[index];
    for (int i = 0; i < 4; ++i) {
      double corner = hull_corner(cluster, i);
      if (weighted && cluster.size > 1) {
        const double mean =
            static_cast<double>(cluster.offsets[i]) / static_cast<double>(cluster.weight);
        corner = boxes.at<double>(leader, i) + mean * half_side(cluster, i) * 2;
      }
      write_floating(merged_boxes, boxes.dtype, int64_t{4} * index + i, corner);
    }
    write_floating(merged_scores, scores.dtype, index, scores.at<double>(leader));
  }

 private:
  OPS_INLINE int64_t ordered_corner(int64_t row, int i) const {
    return ordered_bits(bit_cast<int64_t>(boxes.at<double>(row, i)));
  }

  OPS_INLINE static double hull_corner(const Cluster& cluster, int i) {
    return bit_cast<double>(ordered_bits(cluster.hull[i]));
  }

  // Of the hull, along corner `i`'s axis. Halves cannot overflow.
  OPS_INLINE static double half_side(const Cluster& cluster, int i) {
    return hull_corner(cluster, i % 2 + 2) / 2 - hull_corner(cluster, i % 2) / 2;
  }
};

}  // namespace detection_ops
