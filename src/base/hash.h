#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace kvfork {

// XXH64, as its specification defines it. Files hold these hashes, so it can never change.
std::uint64_t hash64(std::span<const std::byte> bytes, std::uint64_t seed = 0);

inline std::uint64_t hash64(std::string_view text, std::uint64_t seed = 0) {
  return hash64(std::as_bytes(std::span(text)), seed);
}

// Sixteen lower-case digits.
std::string to_hex(std::uint64_t value);

}  // namespace kvfork
