#include "engine/load/devices.h"

#include <charconv>
#include <optional>
#include <string_view>
#include <vector>

#include "backend/cpu/cpu_backend.h"
#include "base/machine.h"
#include "base/text.h"
#include "engine/load/gpus.h"
#include "kernels/dispatch.h"
#include "kvfork/device.h"
#include "kvfork/error.h"

namespace kvfork {
namespace {

std::optional<std::size_t> gpu_index(std::string_view device) {
  constexpr std::string_view kPrefix = "cuda:";
  if (device == "cuda") return 0;
  if (!device.starts_with(kPrefix)) return std::nullopt;
  std::size_t index = 0;
  const char* end = device.data() + device.size();
  const auto [stop, error] = std::from_chars(device.data() + kPrefix.size(), end, index);
  return error == std::errc() && stop == end ? std::optional(index) : std::nullopt;
}

// A step needs room too, and the cache gets half of what the weights leave.
std::size_t with_working_room(std::size_t weight_bytes) { return weight_bytes + weight_bytes / 4; }

ChosenDevice open_named(const DeviceRequest& request, Profile& profile) {
  ChosenDevice chosen = {
      open_backend(request.device, request.formats, request.threads, profile, request.needed)};
  const bool is_cpu = request.device == "cpu";
  chosen.memory = is_cpu ? memory_limit() : chosen.backend->free_bytes();
  const std::size_t weight_bytes = request.weight_bytes + (is_cpu ? 0 : request.table_bytes);
  if (weight_bytes <= chosen.memory) return chosen;
  throw OutOfMemory(concat("The weights take ", format_bytes(weight_bytes), " in this dtype, and ",
                           is_cpu ? "this machine or container" : chosen.backend->device(), " has ",
                           format_bytes(chosen.memory), is_cpu ? "" : " free",
                           ". Choose a smaller model",
                           is_cpu ? " or a narrower dtype." : ", or set device to cpu."));
}

// Having none is no fault.
std::vector<Device> gpus_if_any() {
  try {
    return list_gpus();
  } catch (const Error&) {
    return {};
  }
}

}  // namespace

void check_device_name(const std::string& device) {
  if (device == "auto" || device == "cpu" || gpu_index(device)) return;
  throw InputError(
      concat("device is \"", device, "\". Choose auto, cpu, cuda, or one card, as in cuda:1."));
}

std::unique_ptr<Backend> open_backend(const std::string& device, const Formats& formats,
                                      std::size_t threads, Profile& profile,
                                      const Features& needed) {
  if (device == "cpu") return make_cpu_backend(kernels::selected(), formats, threads, profile);
  try {
    return open_gpu(gpu_index(device).value(), formats, needed);
  } catch (const InputError& error) {
    throw InputError(concat("device is \"", device, "\", which cannot be used. ", error.what(),
                            " To run without it, set device to cpu."));
  }
}

ChosenDevice choose_device(const DeviceRequest& request, Profile& profile) {
  if (request.device != "auto") return open_named(request, profile);

  const std::size_t weight_bytes = request.weight_bytes + request.table_bytes;
  std::string warning = driver_problem();
  if (!warning.empty()) warning = concat("No GPU is used. ", warning, " ");
  const std::vector<Device> gpus = gpus_if_any();
  for (std::size_t index = 0; index < gpus.size(); ++index) {
    if (!gpus[index].problem.empty()) continue;
    std::string reason;
    try {
      std::unique_ptr<Backend> backend = open_gpu(index, request.formats, request.needed);
      const std::size_t free = backend->free_bytes();
      if (with_working_room(weight_bytes) <= free) return {std::move(backend), free};
      reason = concat("The weights take ", format_bytes(weight_bytes), ", and it has only ",
                      format_bytes(free), " free.");
    } catch (const Error& error) {
      reason = error.what();
    }
    warning += concat(gpus[index].name, " is not used. ", reason, " ");
  }

  DeviceRequest on_cpu = request;
  on_cpu.device = "cpu";
  ChosenDevice chosen = open_named(on_cpu, profile);
  if (!warning.empty()) chosen.warning = warning + "The model runs on the processor.";
  return chosen;
}

std::vector<Device> devices() {
  std::vector<Device> gpus;
  try {
    gpus = list_gpus();
  } catch (const Error& error) {
    gpus = {{.name = "cuda", .problem = error.what()}};
  }
  for (std::size_t index = 0; index < gpus.size(); ++index) {
    if (!gpus[index].problem.empty()) continue;
    try {
      for (const char* dtype : {"float32", "bfloat16"}) open_gpu(index, *formats_of(dtype), {});
    } catch (const Error& error) {
      gpus[index].problem = error.what();
    }
  }
  gpus.insert(gpus.begin(), {.name = "cpu", .description = kernels::selected().name});
  return gpus;
}

}  // namespace kvfork
