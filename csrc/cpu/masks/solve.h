// The CPU twins of the ops on masks.
#pragma once

#include "core/masks/paste_masks.h"

namespace detection_ops::cpu {

void solve(const PasteMasks& problem);
void solve(const PasteMasksBackward& problem);

}  // namespace detection_ops::cpu
