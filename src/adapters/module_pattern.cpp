#include "adapters/module_pattern.h"

// Under the address sanitiser, GCC warns falsely about its own <regex>.
#if defined(__SANITIZE_ADDRESS__) && !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

#include <algorithm>
#include <cstdlib>
#include <regex>
#include <string_view>

#include "kvfork/error.h"

namespace kvfork {
namespace {

// Each one that is nested multiplies the time by the length of the path.
constexpr std::size_t kMaxLookAheads = 2;

// libstdc++ backtracks without end unless it is asked not to. libc++ gives up by itself.
#ifdef __GLIBCXX__
constexpr auto kSyntax =
    std::regex::ECMAScript | std::regex::nosubs | std::regex_constants::__polynomial;
#else
constexpr auto kSyntax = std::regex::ECMAScript | std::regex::nosubs;
#endif

std::size_t count_of(std::string_view piece, std::string_view text) {
  std::size_t count = 0;
  for (auto at = text.find(piece); at != text.npos; at = text.find(piece, at + 1)) ++count;
  return count;
}

// Stops counting past the limit. "{2,5}" counts as 5, and "{2,}" as 3.
std::size_t expanded_bytes(const std::string& text) {
  constexpr std::size_t kPast = ModulePattern::kMaxBytes + 1;
  std::size_t bytes = std::clamp<std::size_t>(text.size(), 1, kPast);
  for (auto at = text.find('{'); at != text.npos; at = text.find('{', at + 1)) {
    char* end = nullptr;
    std::size_t count = std::min<std::size_t>(std::strtoul(&text[at + 1], &end, 10), kPast);
    if (*end == ',') count = std::max<std::size_t>(count + 1, std::strtoul(end + 1, nullptr, 10));
    bytes = std::min(bytes * std::clamp<std::size_t>(count, 1, kPast), kPast);
  }
  return bytes;
}

// Looked for here, because libstdc++ overflows as it reads one with a long number.
bool has_back_reference(std::string_view text) {
  const auto starts_one = [](char first, char next) {
    return first == '\\' && next >= '1' && next <= '9';
  };
  return std::ranges::adjacent_find(text, starts_one) != text.end();
}

// Most patterns are the end of a path, and there may be one for every module.
bool is_path(std::string_view text) { return text.find_first_of("\\^$*+?()[]{}|") == text.npos; }

bool ends_with_parts(std::string_view module, std::string_view path) {
  if (path.size() > module.size()) return false;
  const std::size_t start = module.size() - path.size();
  const auto fits = [](char wanted, char found) { return wanted == '.' || wanted == found; };
  return (start == 0 || module[start - 1] == '.') &&
         std::ranges::equal(path, module.substr(start), fits);
}

bool match(const std::regex& regex, const std::string& module) try {
  return std::regex_match(module, regex);
} catch (const std::regex_error&) {
  throw ModelError(
      "A pattern in adapter_config.json is too slow to match. Write out the module paths.");
}

}  // namespace

std::optional<ModulePattern> ModulePattern::compile(const std::string& text) try {
  const std::size_t bytes = expanded_bytes(text);
  if (bytes > kMaxBytes || has_back_reference(text)) return std::nullopt;
  if (is_path(text)) {
    return ModulePattern(
        bytes, [text](const std::string& module) { return ends_with_parts(module, text); });
  }
  if (count_of("(?=", text) + count_of("(?!", text) > kMaxLookAheads) return std::nullopt;
  // Python's anchors would be read as letters, and "[[:alpha:]]" as a class, which it is not there.
  // Python's other extensions fail to compile.
  if (count_of("\\A", text) + count_of("\\Z", text) + count_of("[:", text) > 0) return std::nullopt;
  const std::regex regex("(.*\\.)?(" + text + ")", kSyntax);
  return ModulePattern(bytes, [regex](const std::string& module) { return match(regex, module); });
} catch (const std::regex_error&) {
  return std::nullopt;
}

}  // namespace kvfork
