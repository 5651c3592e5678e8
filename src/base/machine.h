// What this process may use of the machine, inside its container's limits.
#pragma once

#include <cstddef>

namespace kvfork {

// By affinity, and by CPU quota rounded down: a throttled thread holds up the others. At least 1.
std::size_t usable_cores();

// The most memory that the process could ever have.
std::size_t memory_limit();

// How much more it can take now without swapping.
std::size_t available_memory();

}  // namespace kvfork
