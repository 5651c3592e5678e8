// What every kind of PEFT adapter saves. Every fault is a ModelError.
#pragma once

#include <filesystem>

#include "formats/checkpoint.h"
#include "formats/config.h"

namespace kvfork::peft {

// The way out of an adapter that only PEFT can run.
inline constexpr const char* kMergeInPeft =
    "Merge the adapter in PEFT with merge_and_unload, and load the model that this gives.";

bool has_config(const std::filesystem::path& folder);
Config read_config(const std::filesystem::path& folder);
Checkpoint open_tensors(const std::filesystem::path& folder);

}  // namespace kvfork::peft
