// The CPU twins of box decoding.
#pragma once

#include "core/decode/problems.h"

namespace detection_ops::cpu {

void solve(const DecodeProposals& problem);
void solve(const DecodeDetections& problem);

}  // namespace detection_ops::cpu
