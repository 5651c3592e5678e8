// Picks a code path at run time, so that one binary is fast on every processor.
#pragma once

#include <list>
#include <string_view>
#include <vector>

#include "kernels/kernels.h"
#include "kernels/processor_features.h"

namespace kvfork::kernels {

// The code paths that such a processor can run, the fastest first.
std::list<Kernels> paths_for(const ProcessorFeatures& has);

// Those of this processor.
std::vector<const Kernels*> supported();

// For tests, before any thread starts: a path that only KVFORK_ISA selects.
void add_stand_in(const Kernels& path);

// Throws InputError if there is no such path, or this processor cannot run it.
const Kernels& named(std::string_view name);

// The path that KVFORK_ISA names, or else the fastest.
const Kernels& selected();

}  // namespace kvfork::kernels
