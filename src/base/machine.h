// What this process may use of the machine, inside its container's limits and its own. /proc and
// /sys are looked for under `root`.
#pragma once

#include <cstddef>

namespace kvfork {

// By affinity, and by CPU quota rounded down: a throttled thread holds up the others. At least 1.
std::size_t usable_cores(const char* root = "/");

// The most memory that the process could ever have.
std::size_t memory_limit(const char* root = "/");

// How much more it can take now without swapping, beside the container's other processes.
std::size_t available_memory(const char* root = "/");

}  // namespace kvfork
