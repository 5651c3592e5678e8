#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/json.h"

namespace kvfork {

// A JSON object of settings, such as config.json. A null counts as absent. Every getter throws a
// ModelError that names the file and the key when the value is of the wrong kind, or when it is
// absent and there is no fallback.
class Config {
 public:
  struct Range {
    double lowest = 0;
    double highest = 0;
  };

  // Of a list that is read, such as the end tokens or each layer's type.
  static constexpr std::size_t kMaxListItems = 4096;

  static Config read(const std::filesystem::path& file);
  // `origin` names the text in messages.
  static Config parse(std::string_view json, std::string origin);
  static Config of(Json object, std::string origin);

  // Keys that are absent here are taken from `defaults`. A null hides a default, unless that is a
  // section. Defaults are not among the keys().
  Config with_defaults(const Config& defaults) const;

  const std::string& origin() const;
  // Those that are not null, sorted.
  std::vector<std::string> keys() const;
  // The same in the file's order, for the few settings where that matters.
  std::vector<std::string> keys_as_written() const;
  bool has(const std::string& key) const;
  bool is_text(const std::string& key) const;
  // Whether the value is anything but absent, false, 0, "", "none", [] or {}.
  bool is_enabled(const std::string& key) const;

  // A whole number from 1 to 2^31 - 1.
  std::size_t size(const std::string& key, std::optional<std::size_t> fallback = {}) const;
  // A finite number.
  double number(const std::string& key, std::optional<double> fallback = {}) const;
  double number_in(const std::string& key, Range range, std::optional<double> fallback = {}) const;
  bool flag(const std::string& key, std::optional<bool> fallback = {}) const;
  std::string text(const std::string& key, std::optional<std::string> fallback = {}) const;
  // One value or a list of them. Empty when absent.
  std::vector<std::int64_t> integers(const std::string& key,
                                     std::size_t most = kMaxListItems) const;
  std::vector<double> numbers(const std::string& key) const;
  // The same, but some may be infinite.
  std::vector<double> bounds(const std::string& key) const;
  std::vector<std::string> texts(const std::string& key) const;
  // A list of lists, of any length. Empty when absent.
  std::vector<std::vector<std::int64_t>> integer_lists(const std::string& key) const;
  std::optional<Config> section(const std::string& key) const;

 private:
  struct Data;
  explicit Config(std::shared_ptr<const Data> data);

  std::shared_ptr<const Data> data_;
};

}  // namespace kvfork
