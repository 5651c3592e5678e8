#pragma once

#include <string>

#include "formats/config.h"

namespace kvfork {

// Whether the list under `key` has `path`, or its last whole parts.
bool lists_end_of(const Config& config, const char* key, const std::string& path);

// The key of a LoRA's config under which PEFT leaves `module` unadapted, or null if it adapts it.
const char* key_that_leaves_out(const Config& config, const std::string& module);

}  // namespace kvfork
