// Soft-NMS. Each selection makes one pass over its group, which decays the scores, compacts away
// the boxes that fall too low and finds the next argmax.
#include <utility>
#include <vector>

#include "cpu/boxes/ranking.h"
#include "cpu/boxes/solve.h"

namespace detection_ops::cpu {
namespace {

template <typename Geometry>
struct Candidate {
  typename Geometry::Shape box;
  typename Geometry::Scalar score;
  int row;
};

// Writes the score of each chosen row. `candidates` stays in the order of rows, for ties.
template <typename Geometry, typename T>
void choose(const SoftNms& problem, Buckets::Items group,
            std::vector<Candidate<Geometry>>& candidates, T* final_scores) {
  const Decay<Geometry> decay = problem.decay<Geometry>();
  candidates.resize(group.count);
  int count = 0;
  int best = 0;
  const auto retain = [&](const Candidate<Geometry>& candidate) {
    if (!decay.is_active(candidate.score)) return;
    candidates[count] = candidate;
    if (candidate.score > candidates[best].score) best = count;
    ++count;
  };

  for (const int row : group)
    retain({problem.box(decay.overlap, row), problem.scores.at<T>(row), row});
  for (int taken = 0; count > 0 && taken < problem.max_output; ++taken) {
    const Candidate<Geometry> chosen = candidates[best];
    final_scores[chosen.row] = chosen.score;
    const int before = std::exchange(count, 0);
    best = 0;
    for (int i = 0; i < before; ++i) {
      const auto [box, score, row] = candidates[i];
      if (row != chosen.row) retain({box, decay.decayed(score, box, chosen.box), row});
    }
  }
}

template <typename Geometry>
int run(const SoftNms& problem) {
  const int count = problem.boxes.rows;
  const GroupNumbers numbers(problem.groups);
  const Buckets groups(count, numbers.count(), [&](int row) { return numbers[row]; });
  std::vector<typename Geometry::Scalar> scores(count, -1);
  for_each_group<std::vector<Candidate<Geometry>>>(
      numbers.count(), count, tuning::kSoftNmsParallelMinPairs, [&](int group, auto& candidates) {
        choose(problem, groups[group], candidates, scores.data());
      });

  int written = 0;
  for (const int row : rank_by_score(vector_view(scores.data(), count))) {
    if (scores[row] < 0 || written == problem.max_output) break;
    problem.write(written++, row, scores[row]);
  }
  return written;
}

}  // namespace

int solve(const SoftNms& problem) {
  return visit_geometry(problem.format, problem.decays_in_float64(),
                        [&](auto geometry) { return run<decltype(geometry)>(problem); });
}

}  // namespace detection_ops::cpu
