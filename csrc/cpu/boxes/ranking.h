// Sorts NMS's boxes by score, and numbers their groups.
#pragma once

#include <vector>

#include "core/views.h"
#include "cpu/boxes/tuning.h"
#include "cpu/common/buckets.h"
#include "cpu/common/threads.h"

namespace detection_ops::cpu {

// Rows by descending score, then ascending row.
std::vector<int> rank_by_score(const View2d& scores);

// Arbitrary group ids, renumbered as 0, 1, 2, ... Without ids there is one group.
class GroupNumbers {
 public:
  explicit GroupNumbers(const View2d& groups);

  int count() const { return count_; }
  int operator[](int row) const { return of_row_.empty() ? 0 : of_row_[row]; }

 private:
  std::vector<int> of_row_;
  int count_ = 1;
};

// Calls `run(group, state)` for each group, on several threads if the boxes are worth it. A task is
// a run of groups with about a panel of boxes. Each thread has one State.
template <typename State, typename Run>
void for_each_group(int groups, int boxes, int64_t parallel_min_pairs, const Run& run) {
  const bool threaded = int64_t{boxes} * (boxes / groups) >= parallel_min_pairs;
  const int tasks = threaded ? min(groups, ceil_div(boxes, tuning::kNmsPanel)) : 1;
  const auto first_of = [&](int64_t task) { return static_cast<int>(task * groups / tasks); };
  for_each_task<State>(tasks, [&](int64_t task, State& state) {
    for (int group = first_of(task); group < first_of(task + 1); ++group) run(group, state);
  });
}

}  // namespace detection_ops::cpu
