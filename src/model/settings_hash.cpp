#include "model/settings_hash.h"

#include <array>
#include <bit>
#include <utility>

#include "base/hash.h"
#include "base/text.h"

namespace kvfork {

void SettingsHash::note(const std::string& name, double value) {
  notes_[name] += concat(name, "=", to_hex(std::bit_cast<std::uint64_t>(value)), ";");
}

std::uint64_t SettingsHash::value() const {
  // The order in stored prefixes. All other names follow, sorted.
  constexpr std::array kFirst = {"rope_theta",
                                 "factor",
                                 "low_freq_factor",
                                 "high_freq_factor",
                                 "original_max_position_embeddings",
                                 "exact_gelu",
                                 "epsilon"};
  std::map<std::string, std::string> rest = notes_;
  std::string text;
  for (const char* name : kFirst) text += std::exchange(rest[name], "");
  for (const auto& [name, notes] : rest) text += notes;
  return hash64(text);
}

}  // namespace kvfork
