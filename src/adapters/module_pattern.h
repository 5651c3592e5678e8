#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <utility>

namespace kvfork {

// A key of PEFT's rank_pattern or alpha_pattern: a regular expression for the last whole parts of a
// module's path. Matching never takes exponential time.
class ModulePattern {
 public:
  static constexpr std::size_t kMaxBytes = 1000;

  // Nothing for a pattern that is invalid or past the limit, or that has a back-reference, more
  // than two look-aheads, or syntax that only Python knows.
  static std::optional<ModulePattern> compile(const std::string& text);

  // Its length times each count in braces, for which the matcher makes copies.
  std::size_t bytes() const { return bytes_; }
  bool matches(const std::string& module) const { return matches_(module); }

 private:
  using Matcher = std::function<bool(const std::string&)>;

  ModulePattern(std::size_t bytes, Matcher matcher) : bytes_(bytes), matches_(std::move(matcher)) {}

  std::size_t bytes_;
  Matcher matches_;
};

}  // namespace kvfork
