#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "adapters/module_pattern.h"
#include "formats/config.h"

namespace kvfork {

// A LoRA's adapter_config.json. Every fault is a ModelError.
class LoraConfig {
 public:
  explicit LoraConfig(const std::filesystem::path& folder);

  double rank(const std::string& module) const { return rank_.of(module); }
  // Of the module's update, which has that rank.
  float scale(const std::string& module, std::size_t rank) const;
  bool targets_parameter(const std::string& path) const;
  // Throws if PEFT would pass over the module's tensors.
  void check_adapts(const std::string& module) const;

 private:
  // A number that patterns may override for some modules. The first that matches wins.
  class Setting {
   public:
    Setting(const Config& config, const char* name, const char* overrides_name);
    double of(const std::string& module) const;

   private:
    double general_;
    std::vector<std::pair<ModulePattern, double>> overrides_;
  };

  Config config_;
  Setting rank_;
  Setting alpha_;
  bool rank_stabilised_;
};

}  // namespace kvfork
