// Picks a code path at run time, so that one binary is fast on every processor.
#pragma once

#include <string_view>
#include <vector>

#include "kernels/kernels.h"

namespace kvfork::kernels {

// The code paths that this processor can run, the fastest first.
std::vector<const Kernels*> supported();

// Throws InputError if there is no such path, or this processor cannot run it.
const Kernels& named(std::string_view name);

// The path that KVFORK_ISA names, or else the fastest.
const Kernels& selected();

}  // namespace kvfork::kernels
