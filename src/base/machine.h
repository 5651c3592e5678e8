// What this process may use of the machine, inside its container's limits and its own. /proc and
// /sys are looked for under `root`.
#pragma once

#include <cstddef>
#include <span>

namespace kvfork {

// The cores of these logical processors that are worth a thread each. Hyperthreads share their
// multipliers. An efficiency core adds under half as much as another, and every barrier waits for
// it, so those count only where they are the majority.
std::size_t count_cores(std::span<const std::size_t> processors, const char* root = "/");

// By affinity, and by CPU quota rounded down: a throttled thread holds up the others. At least 1.
std::size_t usable_cores(const char* root = "/");

// How many threads can run at once, on cores of any kind.
std::size_t usable_processors(const char* root = "/");

// The most memory that the process could ever have.
std::size_t memory_limit(const char* root = "/");

// How much more it can take now without swapping, beside the container's other processes.
std::size_t available_memory(const char* root = "/");

}  // namespace kvfork
