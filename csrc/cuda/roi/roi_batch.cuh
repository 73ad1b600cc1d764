// From the caller's boxes to ROIs, on the device.
#pragma once

#include <algorithm>

#include "cuda/roi/solve.h"

namespace detection_ops::cuda {

// Box tensors travel as a kernel argument, so a list needs neither joining nor a copy to the
// device.
struct RoiBatch {
  static constexpr int kCapacity = 32;

  BoxTable tables[kCapacity];
  RoiDecoder decoder;
  int table_count;
  Span indices;
  BoxFormat format;

  template <typename RoiType>
  __device__ __forceinline__ RoiType at(int k) const {
    int table = 0;
    while (table + 1 < table_count && tables[table + 1].first_roi <= k) ++table;
    return decode_roi<RoiType>(decoder, format, tables[table], k - tables[table].first_roi);
  }

  __device__ __forceinline__ Roi operator[](int k) const { return at<Roi>(k); }
};

template <typename Visit>
void for_each_batch(const RoiSource& source, const Visit& visit) {
  for (size_t first = 0; first < source.tables.size(); first += RoiBatch::kCapacity) {
    const auto count = static_cast<int>(min(source.tables.size() - first, RoiBatch::kCapacity));
    RoiBatch batch = {{}, source.decoder, count, {}, source.format};
    std::copy_n(&source.tables[first], count, batch.tables);
    const BoxTable& last = batch.tables[count - 1];
    batch.indices = {batch.tables[0].first_roi, last.first_roi + last.table.rows};
    visit(batch);
  }
}

}  // namespace detection_ops::cuda
