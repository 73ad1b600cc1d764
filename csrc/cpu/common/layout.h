// The CPU twins of the copies to and from NHWC.
#pragma once

#include "core/layout.h"

namespace detection_ops::cpu {

void solve(const PackMaps& problem);
void solve(const UnpackMaps& problem);

}  // namespace detection_ops::cpu
