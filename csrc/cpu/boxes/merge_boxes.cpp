// Merging boxes. NMS records the owners as it goes, and then the clusters are reduced.

#include <vector>

#include "cpu/boxes/nms.h"
#include "cpu/boxes/solve.h"

namespace detection_ops::cpu {

namespace {

struct PlainUpdate {
  static void add(int64_t& total, int64_t value) { total += value; }
  static void minimize(int64_t& least, int64_t value) { least = min(least, value); }
  static void maximize(int64_t& most, int64_t value) { most = max(most, value); }
};

template <typename T>
int find_owners(const MergeBoxes& problem) {
  Greedy<Overlap<T>, /*kTracksOwners=*/true> nms(problem);
  const int kept = nms.run();
  nms.write_owners(problem.owners);
  return kept;
}

}  // namespace

int solve(const MergeBoxes& problem) {
  const int count =
      problem.in_float64() ? find_owners<double>(problem) : find_owners<float>(problem);
  std::vector<Cluster> clusters(count);
  for (int index = 0; index < count; ++index) clusters[index] = problem.start(index);
  for (int row = 0; row < problem.boxes.rows; ++row) {
    const auto index = static_cast<int>(problem.owners[row]);
    problem.extend<PlainUpdate>(row, index, clusters[index]);
  }
  for (int row = 0; problem.weighted && row < problem.boxes.rows; ++row) {
    const auto index = static_cast<int>(problem.owners[row]);
    problem.accumulate<PlainUpdate>(row, index, clusters[index]);
  }
  for (int index = 0; index < count; ++index) problem.finish(index, clusters[index]);
  return count;
}

}  // namespace detection_ops::cpu
