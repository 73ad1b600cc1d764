#include "cpu/boxes/nms.h"

#include "cpu/boxes/solve.h"

namespace detection_ops::cpu {

int solve(const Nms& problem) {
  return visit_geometry(problem.format, problem.in_float64(), [&](auto geometry) {
    return Greedy<decltype(geometry), /*kTracksOwners=*/false>(problem).run();
  });
}

}  // namespace detection_ops::cpu
