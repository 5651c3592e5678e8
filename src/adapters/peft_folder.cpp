#include "adapters/peft_folder.h"

#include <system_error>

#include "base/text.h"
#include "kvfork/error.h"

namespace kvfork::peft {
namespace {

constexpr const char* kConfigName = "adapter_config.json";
constexpr const char* kTensorsName = "adapter_model.safetensors";

bool holds(const std::filesystem::path& folder, const char* name) {
  std::error_code ignored;
  return std::filesystem::exists(folder / name, ignored);
}

}  // namespace

bool has_config(const std::filesystem::path& folder) { return holds(folder, kConfigName); }

Config read_config(const std::filesystem::path& folder) {
  if (!has_config(folder)) {
    throw ModelError(concat("Cannot find ", (folder / kConfigName).string(),
                            ". Give the folder that PEFT's save_pretrained wrote."));
  }
  return Config::read(folder / kConfigName);
}

Checkpoint open_tensors(const std::filesystem::path& folder) {
  if (!holds(folder, kTensorsName) && holds(folder, "adapter_model.bin")) {
    throw ModelError(concat("The adapter in ", folder.string(), " is a PyTorch pickle, which can ",
                            "run code and is not read. Load it in PEFT and call save_pretrained, ",
                            "which writes safetensors."));
  }
  return Checkpoint::open_file(folder / kTensorsName);
}

}  // namespace kvfork::peft
