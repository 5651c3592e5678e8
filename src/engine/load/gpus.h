// The GPUs of this build: CUDA's cards, or none.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "backend/backend.h"
#include "kvfork/device.h"

namespace kvfork {

// By index. Throws an Error that says why, if there is none.
std::vector<Device> list_gpus();

// Throws an Error that says why, if that GPU is not there, is too old or fails its self-check.
// `precision` is not int8.
void check_gpu(std::size_t index, Precision precision);

// Throws as check_gpu() does.
std::unique_ptr<Backend> open_gpu(std::size_t index, Precision precision);

}  // namespace kvfork
