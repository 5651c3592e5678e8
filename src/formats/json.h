// JSON with bounded depth and size. Only json.cpp includes the parser, which is slow to compile.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace kvfork {

inline constexpr std::size_t kMaxJsonDepth = 64;
// A tensor takes about eight, so this allows a quarter of a million of them in one file.
inline constexpr std::size_t kMaxJsonValues = 2'000'000;
inline constexpr std::size_t kMaxJsonBreaks = 4'000'000;  // Line breaks and tabs.

struct Json {
  struct Member;
  using Array = std::vector<Json>;
  using Object = std::vector<Member>;  // Sorted by key, with no key twice.

  enum class Dialect : std::uint8_t {
    kStrict,
    kPython,  // Also NaN and Infinity, and repeated keys, of which the last counts.
  };

  // Skips a UTF-8 byte-order mark. Throws a FormatError.
  static Json parse(std::string_view text, Dialect dialect);

  // Each gives nullptr when the value is of another kind, or has no such member.
  template <typename Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&value);
  }
  const Json* find(std::string_view key) const;
  template <typename Kind>
  const Kind* find_as(std::string_view key) const {
    const Json* member = find(key);
    return member != nullptr ? member->as<Kind>() : nullptr;
  }

  // For messages: a short value as it is written, and a list or an object by its kind.
  std::string describe() const;
  // All of it, as Python's json reads it.
  std::string text() const;

  // A whole number that does not fit 64 signed bits is a double.
  std::variant<std::nullptr_t, bool, std::int64_t, double, std::string, Array, Object> value;
};

struct Json::Member {
  std::string key;
  Json value;
  std::size_t position = 0;  // Among its object's members, as they were written.
};

// A JSON string, with its quotes. Bytes that are not UTF-8 become U+FFFD.
std::string json_string(std::string_view text);

// The same, cut to a length that suits a message: for text that came from a file.
std::string excerpt(std::string_view text);

}  // namespace kvfork
