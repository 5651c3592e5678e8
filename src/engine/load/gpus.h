// The GPUs of this build: CUDA's cards, or none.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "kvfork/device.h"

namespace kvfork {

// By index. Throws an Error that says why, if there is none.
std::vector<Device> list_gpus();

// Why there is none, if that is for a driver that is too old; or empty.
std::string driver_problem();

// Throws an Error that says why, if that GPU is not there, is too old, lacks one of the
// features, or fails its self-check.
std::unique_ptr<Backend> open_gpu(std::size_t index, const Formats& formats,
                                  const Features& needed);

}  // namespace kvfork
