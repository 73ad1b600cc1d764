// The CPU twins of ROIAlign and ROIPool. They throw std::out_of_range for a bad image index or
// level.
#pragma once

#include "core/roi/problems.h"

namespace detection_ops::cpu {

void solve(const RoiAlignForward& problem);
void solve(const RoiAlignBackward& problem);
void solve(const RotatedAlignForward& problem);
void solve(const RotatedAlignBackward& problem);
void solve(const RoiPoolForward& problem);
void solve(const RoiPoolBackward& problem);

}  // namespace detection_ops::cpu
