// Runs a kernel: one block at a time, with a fiber for each of its threads.
//
// A warp runs all the way to its next barrier before another starts, and a lane to its next warp
// operation, in a shuffled order. So code that counts on any order but a barrier's goes wrong.
#pragma once

#include <cuda_runtime.h>

#include <functional>
#include <random>

#include "memory.h"
#include "stand_in/controls.h"

namespace kvfork::stand_in {

struct Grid {
  cudaLaunchConfig_t config;
  const void* kernel;
  std::function<void()> thread;
  int card;
};

// Only one call may be under way in the process.
void run(const Grid& grid, const Memory& memory, Fault fault, std::minstd_rand& random);

}  // namespace kvfork::stand_in
