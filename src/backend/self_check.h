#pragma once

#include <string>

#include "backend/trial.h"

namespace kvfork {

// Runs the trials on a device and on a reference of the same formats. Says what first differs by
// more than rounding explains, or has other bits by another schedule. Empty if nothing does.
std::string self_check(const BackendFactory& device, const BackendFactory& reference,
                       const Formats& formats);

}  // namespace kvfork
