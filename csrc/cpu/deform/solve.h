// The CPU twins of the deformable ops.
#pragma once

#include "core/deform/problems.h"

namespace detection_ops::cpu {

void solve(const AttentionForward& problem);
void solve(const AttentionBackward& problem);
void solve(const DeformIm2Col& problem);
void solve(const DeformCol2Im& problem);

}  // namespace detection_ops::cpu
