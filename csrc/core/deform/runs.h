// Cuts a range into runs, such as of images or of a convolution's output pixels.
#pragma once

#include "core/base.h"

namespace detection_ops {

// Calls `visit(run)` for each Span of up to `most` in [0, count).
template <typename Visit>
void for_each_run(int count, int most, const Visit& visit) {
  for (Span run = {0, 0}; run.end < count;) {
    run = {run.end, run.end + min(most, count - run.end)};
    visit(run);
  }
}

}  // namespace detection_ops
