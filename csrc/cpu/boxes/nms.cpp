#include "cpu/boxes/nms.h"

#include "cpu/boxes/solve.h"

namespace detection_ops::cpu {

int solve(const Nms& problem) {
  return problem.in_float64() ? Greedy<double, false>(problem).run()
                              : Greedy<float, false>(problem).run();
}

}  // namespace detection_ops::cpu
