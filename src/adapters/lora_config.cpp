#include "adapters/lora_config.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <string_view>

#include "adapters/lora_targets.h"
#include "adapters/peft_folder.h"
#include "base/text.h"
#include "formats/json.h"
#include "kvfork/error.h"

namespace kvfork {
namespace {

// Of both r and lora_alpha.
constexpr double kPeftDefault = 8;
constexpr Config::Range kSettingRange = {-1e9, 1e9};
// PEFT's EVA writes each module's path, which for 126 layers makes 30,000 bytes.
constexpr std::size_t kMaxPatternsBytes = 100'000;

// Any other option is refused if it is on, so one that PEFT adds later cannot pass in silence.
constexpr std::string_view kAcceptedOptions[] = {
    // Read here.
    "peft_type", "r", "lora_alpha", "use_rslora", "rank_pattern", "alpha_pattern",
    "init_lora_weights",
    // Held against the tensors.
    "target_modules", "target_parameters", "exclude_modules", "layers_to_transform",
    "layers_pattern",
    // The tensors tell what is tied and, as in PEFT, the model how they are laid out.
    "ensure_weight_tying", "fan_in_fan_out",
    // Labels, and settings of training alone.
    "auto_mapping", "base_model_name_or_path", "inference_mode", "peft_version", "revision",
    "task_type", "lora_dropout", "runtime_config",
    // Idle unless another option switches them on.
    "astra_config", "corda_config", "eva_config", "loftq_config", "lora_ga_config", "megatron_core",
    "qalora_group_size"};

// The others, such as PiSSA, change the base weights too.
constexpr std::string_view kAcceptedStarts[] = {"gaussian", "eva", "orthogonal", "mica", "nora"};

bool starts_from_base_weights(const Config& config) {
  if (config.is_text("init_lora_weights")) {
    return std::ranges::count(kAcceptedStarts, config.text("init_lora_weights")) > 0;
  }
  config.flag("init_lora_weights", true);  // If it is no name, it must be true or false.
  return true;
}

Config read_lora_config(const std::filesystem::path& folder) {
  Config config = peft::read_config(folder);
  if (const std::string type = config.text("peft_type"); type != "LORA") {
    throw ModelError(concat(
        config.origin(), " has peft_type ", excerpt(type), ", but adapter= takes only LORA. ",
        config.has("num_virtual_tokens") ? "Load a learned prefix with load_learned_prefix."
                                         : peft::kMergeInPeft));
  }
  for (const std::string& option : config.keys()) {
    if (std::ranges::count(kAcceptedOptions, option) > 0 || !config.is_enabled(option)) continue;
    throw ModelError(concat(config.origin(), " sets ", excerpt(option),
                            ", which is not supported. ", peft::kMergeInPeft));
  }
  if (!starts_from_base_weights(config)) {
    throw ModelError(concat(config.origin(), " sets init_lora_weights to ",
                            excerpt(config.text("init_lora_weights")), ", which is not supported. ",
                            peft::kMergeInPeft));
  }
  return config;
}

}  // namespace

LoraConfig::LoraConfig(const std::filesystem::path& folder)
    : config_(read_lora_config(folder)),
      rank_(config_, "r", "rank_pattern"),
      alpha_(config_, "lora_alpha", "alpha_pattern"),
      rank_stabilised_(config_.flag("use_rslora", false)) {}

float LoraConfig::scale(const std::string& module, std::size_t rank) const {
  const auto divisor = static_cast<double>(rank);
  return static_cast<float>(alpha_.of(module) / (rank_stabilised_ ? std::sqrt(divisor) : divisor));
}

bool LoraConfig::targets_parameter(const std::string& path) const {
  return lists_end_of(config_, "target_parameters", path);
}

void LoraConfig::check_adapts(const std::string& module) const {
  const char* key = key_that_leaves_out(config_, module);
  if (key == nullptr) return;
  throw ModelError(concat("The adapter has weights for ", module, ", which ", key, " in ",
                          config_.origin(),
                          " leaves out. Use the config that came with these weights, or load the "
                          "adapter in PEFT and save it again."));
}

LoraConfig::Setting::Setting(const Config& config, const char* name, const char* overrides_name)
    : general_(config.number_in(name, kSettingRange, kPeftDefault)) {
  const std::optional<Config> overrides = config.section(overrides_name);
  if (!overrides) return;
  const std::string place = concat("In ", config.origin(), ", ", overrides_name);
  std::size_t bytes = 0;
  for (const std::string& text : overrides->keys_as_written()) {
    std::optional<ModulePattern> pattern = ModulePattern::compile(text);
    if (!pattern) {
      throw ModelError(concat(place, " has ", excerpt(text), ", which is not a plain regular ",
                              "expression of at most ", ModulePattern::kMaxBytes,
                              " bytes. Write out the module paths."));
    }
    bytes += pattern->bytes();
    if (bytes > kMaxPatternsBytes) {
      throw ModelError(concat(place, " has more than ", kMaxPatternsBytes, " bytes of patterns. ",
                              peft::kMergeInPeft));
    }
    overrides_.emplace_back(*std::move(pattern), overrides->number_in(text, kSettingRange));
  }
}

double LoraConfig::Setting::of(const std::string& module) const {
  for (const auto& [pattern, value] : overrides_) {
    if (pattern.matches(module)) return value;
  }
  return general_;
}

}  // namespace kvfork
