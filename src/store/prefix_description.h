// What the JSON header of a prefix file says. A fault, or a size past the format's limits, is a
// FormatError.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "formats/safetensors.h"
#include "store/prefix_file.h"

namespace kvfork {

inline constexpr std::uint32_t kPrefixFormat = 2;  // The newest.

// The oldest that holds such states.
inline std::uint32_t format_for(const StateShape& shape) { return shape.is_uniform() ? 1 : 2; }

struct PrefixDescription {
  PrefixHeader header;  // Without its lists, which are tensors of these sizes.
  std::size_t tokens = 0;
  std::size_t snapshots = 0;
  std::size_t annotation_bytes = 0;
  std::string stored_as;
};

SafetensorsHeader describe_prefix(const PrefixHeader& header, const std::string& stored_as,
                                  std::uint64_t checksum);
PrefixDescription read_description(const SafetensorsHeader& container);

}  // namespace kvfork
