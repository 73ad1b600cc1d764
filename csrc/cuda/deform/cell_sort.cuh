// Sorts samples by their cells, and finds where each cell's lie. See cell_sort.cu.
#pragma once

#include "cuda/common/radix_sort.cuh"
#include "cuda/common/vector.cuh"
#include "cuda/common/workspace.h"

namespace detection_ops::cuda {

// The samples start in order of map. A sample's key is `map * cells_per_map + cell`.
class CellSort {
 public:
  static constexpr int kBytesPerSample = 4 * sizeof(int);
  static constexpr int kBytesPerCell = sizeof(Vec<int, 2>);

  // For up to `maps` at a time. It must not move until the workspace is allocated.
  void reserve(Workspace& workspace, int maps, int samples_per_map, int cells_per_map);

  // To be filled before each call of `run`.
  KeyedItems<uint32_t> unsorted() const { return unsorted_; }

  // Each cell's samples come together, in the order that they had. Cells are in no set order.
  KeyedItems<uint32_t> run(int maps, const Context& context) const;

  // After `run`, where each cell's samples begin and end. Zeros for an empty cell.
  const Vec<int, 2>* spans() const { return spans_; }

 private:
  int device_sort_bits(int maps) const;

  int samples_per_map_ = 0;
  int cells_per_map_ = 0;
  bool by_block_ = false;
  KeyedItems<uint32_t> unsorted_ = {};
  SortScratch<uint32_t> scratch_ = {};
  Vec<int, 2>* spans_ = nullptr;
};

}  // namespace detection_ops::cuda
