#pragma once

#include <cstddef>
#include <span>
#include <sstream>
#include <string>

namespace kvfork {

// Streams its arguments into one string, for messages.
template <typename... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream out;
  out.exceptions(std::ios::badbit);  // Or a failed allocation would cut the text in silence.
  (out << ... << parts);
  return out.str();
}

// "1.5 GB", in the decimal units that the settings take.
std::string format_bytes(std::size_t bytes);

// "[2, 3]"
std::string format_shape(std::span<const std::size_t> shape);

}  // namespace kvfork
