#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace kvfork {

// The settings of a config that change a model's numbers. Saved prefixes hold their hash, so a
// family's names and values can never change. Only the order within one name counts, which for a
// setting of each layer is that of the layers.
class SettingsHash {
 public:
  void note(const std::string& name, double value);
  std::uint64_t value() const;

 private:
  std::map<std::string, std::string> notes_;  // By name.
};

}  // namespace kvfork
