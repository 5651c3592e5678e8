// What every kind of PEFT adapter saves. Every fault is a ModelError.
#pragma once

#include <filesystem>
#include <system_error>
#include <vector>

#include "base/text.h"
#include "formats/checkpoint.h"
#include "formats/config.h"
#include "formats/json.h"
#include "kvfork/error.h"

namespace kvfork::peft {

inline constexpr const char* kConfigName = "adapter_config.json";

inline bool holds(const std::filesystem::path& folder, const char* name) {
  std::error_code ignored;
  return std::filesystem::exists(folder / name, ignored);
}

inline Config read_config(const std::filesystem::path& folder) {
  if (!holds(folder, kConfigName)) {
    throw ModelError(concat("Cannot find ", (folder / kConfigName).string(),
                            ". Give the folder that PEFT's save_pretrained wrote."));
  }
  return Config::read(folder / kConfigName);
}

inline Checkpoint open_tensors(const std::filesystem::path& folder) {
  constexpr const char* kName = "adapter_model.safetensors";
  if (!holds(folder, kName) && holds(folder, "adapter_model.bin")) {
    throw ModelError(concat("The adapter in ", folder.string(), " is a PyTorch pickle, which can ",
                            "run code and is not read. Load it in PEFT and call save_pretrained, ",
                            "which writes safetensors."));
  }
  return Checkpoint::open_file(folder / kName);
}

inline std::vector<float> read_finite(const TensorSource& tensor) {
  std::vector<float> values(tensor.rows() * tensor.columns());
  std::vector<std::byte> stored(values.size() * size_of(tensor.element()));
  tensor.read_rows(0, tensor.rows(), stored.data());
  convert(stored.data(), tensor.element(), values.data(), Element::kFloat32, values.size());
  if (!all_finite(values.data(), Element::kFloat32, values.size())) {
    throw ModelError(
        concat("The adapter's tensor ", excerpt(tensor.name()), " holds a NaN or an ",
               "infinity. Its training may have diverged: use an earlier checkpoint."));
  }
  return values;
}

}  // namespace kvfork::peft
