// The CPU twins. They throw std::out_of_range for a bad image index or level.
#pragma once

#include "core/problems.h"

namespace detection_ops::cpu {

void solve(const RoiAlignForward& problem);
void solve(const RoiAlignBackward& problem);
void solve(const RoiPoolForward& problem);
void solve(const RoiPoolBackward& problem);
int solve(const Nms& problem);
int solve(const SoftNms& problem);
void solve(const MulticlassNms& problem);
void solve(const BoxIou& problem);
void solve(const PasteMasks& problem);
void solve(const DecodeProposals& problem);
void solve(const DecodeDetections& problem);

}  // namespace detection_ops::cpu
