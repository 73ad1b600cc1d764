// Puts NMS's boxes in order, and in groups.
#pragma once

#include <vector>

#include "core/views.h"

namespace detection_ops::cpu {

// Rows by descending score, then ascending row.
std::vector<int> rank_by_score(const Table& scores);

struct GroupNumbers {
  std::vector<int> of_row;
  int count;
};

// Renumbers arbitrary group ids as 0, 1, 2, ...
GroupNumbers number_groups(const Table& groups);

}  // namespace detection_ops::cpu
