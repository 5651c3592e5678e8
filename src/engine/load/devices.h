// From a device's name to its backend.
#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "backend/backend.h"
#include "base/profile.h"

namespace kvfork {

// Throws InputError unless it is "auto", "cpu", "cuda", or "cuda:" and an index.
void check_device_name(const std::string& device);

// `device` is not "auto". Throws an InputError that says why, if it cannot be used.
std::unique_ptr<Backend> open_backend(const std::string& device, const Formats& formats,
                                      std::size_t threads, Profile& profile,
                                      const Features& needed = {});

struct DeviceRequest {
  std::string device;
  Formats formats;
  Features needed;  // By the formats and by the blocks.
  std::size_t threads = 1;
  std::size_t weight_bytes = 0;
  std::size_t table_bytes = 0;  // Besides those. The processor leaves them on disk; a GPU cannot.
};

struct ChosenDevice {
  std::unique_ptr<Backend> backend;
  std::size_t memory = 0;  // The most that weights and pages could take.
  std::string warning;     // Why "auto" passed over a GPU that is new enough.
};

// "auto" is the first GPU that works, has the features and has room for the weights, or else the
// processor. Throws OutOfMemory if the weights do not fit the device.
ChosenDevice choose_device(const DeviceRequest& request, Profile& profile);

}  // namespace kvfork
