#pragma once

#include <cstddef>

namespace kvfork::bench {

// The most bytes a second that `threads` threads read from main memory, over several access
// patterns. A ceiling that is too low would flatter the engine.
double memory_rate(std::size_t threads);

}  // namespace kvfork::bench
