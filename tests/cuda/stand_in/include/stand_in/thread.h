// What a thread of a kernel can ask of the stand-in. The headers that shadow CUDA's are thin
// wrappers of these.
#pragma once

#include <cstddef>
#include <cstdint>
#include <source_location>

namespace kvfork::stand_in {

// Threads that meet must come from the same place in the source.
using Site = std::source_location;

// Returns whether any thread of the block passed true.
bool barrier(bool flag, Site site);

// Every lane of the warp must call these together.
std::uint64_t shuffle(unsigned mask, std::uint64_t value, int source_lane, Site site);
void load_matrices(std::uint32_t* out, const void* shared_row, bool transposed, Site site);
void multiply_add(float* c, const std::uint32_t* a, std::uint32_t b0, std::uint32_t b1, Site site);

int lane();
std::byte* shared_memory();

void copy_async(void* shared, const void* global, bool or_zeros);
void commit_copies();
void wait_for_copies(int pending_groups);

}  // namespace kvfork::stand_in
