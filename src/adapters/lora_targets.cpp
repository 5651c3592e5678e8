#include "adapters/lora_targets.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <vector>

#include "adapters/module_pattern.h"

namespace kvfork {
namespace {

// Nothing if only Python can read the pattern. The adapter's tensors then have the last word.
std::optional<bool> matches(const std::string& pattern, const std::string& path) {
  const std::optional<ModulePattern> compiled = ModulePattern::compile(pattern);
  return compiled ? std::optional(compiled->matches(path)) : std::nullopt;
}

// A string is a pattern for the whole path, and a list holds the ends of paths.
std::optional<bool> names(const Config& config, const char* key, const std::string& module) {
  if (config.is_text(key)) return matches("^(?:" + config.text(key) + ")", module);
  return lists_end_of(config, key, module);
}

bool is_target(const Config& config, const std::string& module) {
  // PEFT always saves the key. In a config written by hand without it, the tensors are the list.
  if (!config.has("target_modules")) return true;
  if (config.is_text("target_modules") && config.text("target_modules") == "all-linear") {
    return module != "lm_head";
  }
  return names(config, "target_modules", module).value_or(true);
}

const char* key_that_leaves_out_layer(const Config& config, const std::string& module) {
  const std::vector<std::int64_t> layers = config.integers("layers_to_transform");
  if (layers.empty()) return nullptr;
  // In "model.layers.7.mlp.up_proj", layer 7 of the list "model.layers".
  const std::size_t digit = module.find_first_of("0123456789");
  if (digit == module.npos ||
      std::ranges::count(layers, std::strtoll(&module[digit], nullptr, 10)) == 0) {
    return "layers_to_transform";
  }
  const auto names_list = [&](const std::string& pattern) {
    return matches(pattern, module.substr(0, digit - 1)).value_or(true);
  };
  const bool is_found = !config.is_enabled("layers_pattern") ||
                        std::ranges::any_of(config.texts("layers_pattern"), names_list);
  return is_found ? nullptr : "layers_pattern";
}

}  // namespace

bool lists_end_of(const Config& config, const char* key, const std::string& path) {
  return std::ranges::any_of(config.texts(key), [&](const std::string& end) {
    return path == end || path.ends_with("." + end);
  });
}

const char* key_that_leaves_out(const Config& config, const std::string& module) {
  if (names(config, "exclude_modules", module).value_or(false)) return "exclude_modules";
  if (!is_target(config, module)) return "target_modules";
  // A pattern or a whole path has chosen its layers itself.
  if (config.is_text("target_modules") ||
      std::ranges::count(config.texts("target_modules"), module) > 0)
    return nullptr;
  return key_that_leaves_out_layer(config, module);
}

}  // namespace kvfork
