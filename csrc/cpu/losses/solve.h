// The CPU twins of the losses. They throw std::out_of_range for a label past the background.
#pragma once

#include "core/losses/focal_loss.h"

namespace detection_ops::cpu {

void solve(const FocalLoss& problem);

}  // namespace detection_ops::cpu
