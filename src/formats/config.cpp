#include "formats/config.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <limits>
#include <map>
#include <span>
#include <utility>

#include "base/text.h"
#include "formats/model_file.h"

namespace kvfork {
namespace {

// The largest real ones are the indexes of models with thousands of experts, at about 20 MB.
constexpr std::size_t kMaxConfigBytes = 64'000'000;
constexpr std::int64_t kMaxSize = (std::int64_t{1} << 31) - 1;

std::optional<double> finite_number(const Json& json) {
  if (const auto* integer = json.as<std::int64_t>()) return static_cast<double>(*integer);
  const auto* number = json.as<double>();
  if (number == nullptr || !std::isfinite(*number)) return std::nullopt;
  return *number;
}

// transformers writes an infinity as {"__float__": "Infinity"}, and once wrote it bare.
std::optional<double> bound(const Json& json) {
  const auto* word = json.find_as<std::string>("__float__");
  if (word != nullptr && *word == "Infinity") return std::numeric_limits<double>::infinity();
  const auto* number = json.as<double>();
  return number != nullptr && std::isinf(*number) ? *number : finite_number(json);
}

// Some writers spell 2048 as 2048.0.
std::optional<std::int64_t> whole_number(const Json& json) {
  if (const auto* integer = json.as<std::int64_t>()) return *integer;
  const std::optional<double> number = finite_number(json);
  if (!number || *number != std::trunc(*number) || std::abs(*number) > 0x1p53) return std::nullopt;
  return static_cast<std::int64_t>(*number);
}

std::optional<std::vector<std::int64_t>> whole_numbers(const Json& json) {
  const auto* list = json.as<Json::Array>();
  if (list == nullptr) return std::nullopt;
  std::vector<std::int64_t> numbers;
  for (const Json& item : *list) {
    const std::optional<std::int64_t> number = whole_number(item);
    if (!number) return std::nullopt;
    numbers.push_back(*number);
  }
  return numbers;
}

std::optional<std::size_t> positive_size(const Json& json) {
  const std::optional<std::int64_t> number = whole_number(json);
  if (!number || *number < 1 || *number > kMaxSize) return std::nullopt;
  return static_cast<std::size_t>(*number);
}

template <typename Kind>
std::optional<Kind> exactly(const Json& json) {
  const Kind* value = json.as<Kind>();
  return value != nullptr ? std::optional(*value) : std::nullopt;
}

std::string describe(const Json* json) { return json != nullptr ? json->describe() : "missing"; }

}  // namespace

struct Config::Data {
  template <typename Value>
  using Convert = std::optional<Value> (*)(const Json&);

  std::shared_ptr<const Json> object;  // A section shares the whole file's tree.
  std::string origin;
  std::string section;  // Such as "rope_scaling.", or empty.
  std::vector<std::shared_ptr<const Json>> defaults;

  const Json* find(const std::string& key) const {
    const Json* json = object->find(key);
    const auto is_null = [&] { return json != nullptr && json->as<std::nullptr_t>() != nullptr; };
    for (const auto& layer : defaults) {
      const Json* other = layer->find(key);
      const bool is_section = other != nullptr && other->as<Json::Object>() != nullptr;
      if (json == nullptr || (is_null() && is_section)) json = other;
    }
    return is_null() ? nullptr : json;
  }

  [[noreturn]] void refuse(const std::string& key, std::string_view expected,
                           std::string_view found) const {
    throw ModelError(concat("In ", origin, ", ", excerpt(section + key), " must be ", expected,
                            ", but is ", found, ". Correct the file, or download it again."));
  }

  template <typename Value>
  Value one(const std::string& key, std::optional<Value> fallback, Convert<Value> convert,
            std::string_view expected) const {
    const Json* json = find(key);
    std::optional<Value> value = json != nullptr ? convert(*json) : std::move(fallback);
    if (!value) refuse(key, expected, describe(json));
    return *std::move(value);
  }

  template <typename Value>
  std::vector<Value> many(const std::string& key, Convert<Value> convert, std::string_view expected,
                          std::size_t most = kMaxListItems) const {
    const Json* json = find(key);
    if (json == nullptr) return {};
    const auto* list = json->as<Json::Array>();
    if (list != nullptr && list->size() > most) {
      refuse(key, concat("a list of at most ", most), concat("one of ", list->size()));
    }
    std::vector<Value> values;
    for (const Json& item : list != nullptr ? std::span(*list) : std::span(json, 1)) {
      std::optional<Value> value = convert(item);
      if (!value) refuse(key, expected, item.describe());
      values.push_back(*std::move(value));
    }
    return values;
  }
};

Config::Config(std::shared_ptr<const Data> data) : data_(std::move(data)) {}

Config Config::read(const std::filesystem::path& file) {
  return parse(read_model_file(file, kMaxConfigBytes), file.string());
}

Config Config::parse(std::string_view json, std::string origin) {
  Json object = reading_model_file(origin, [&] {
    if (json.starts_with("\xFF\xFE") || json.starts_with("\xFE\xFF")) {
      throw ModelError(concat(origin, " is in UTF-16. Save it as UTF-8."));
    }
    Json root = Json::parse(json, Json::Dialect::kPython);
    if (root.as<Json::Object>() == nullptr) {
      throw FormatError(concat("it holds ", root.describe(), ", not an object of settings"));
    }
    return root;
  });
  return of(std::move(object), std::move(origin));
}

Config Config::of(Json object, std::string origin) {
  return Config(std::make_shared<const Data>(
      Data{std::make_shared<const Json>(std::move(object)), std::move(origin), ""}));
}

Config Config::with_defaults(const Config& defaults) const {
  Data data = *data_;
  data.defaults.push_back(defaults.data_->object);
  std::ranges::copy(defaults.data_->defaults, std::back_inserter(data.defaults));
  return Config(std::make_shared<const Data>(std::move(data)));
}

const std::string& Config::origin() const { return data_->origin; }

std::vector<std::string> Config::keys() const {
  std::vector<std::string> present;
  for (const Json::Member& member : std::get<Json::Object>(data_->object->value)) {
    if (has(member.key)) present.push_back(member.key);
  }
  return present;
}

std::vector<std::string> Config::keys_as_written() const {
  std::map<std::size_t, std::string> by_position;
  for (const Json::Member& member : std::get<Json::Object>(data_->object->value)) {
    if (has(member.key)) by_position.emplace(member.position, member.key);
  }
  std::vector<std::string> present;
  present.reserve(by_position.size());
  for (auto& [position, key] : by_position) present.push_back(std::move(key));
  return present;
}

bool Config::has(const std::string& key) const { return data_->find(key) != nullptr; }

bool Config::is_text(const std::string& key) const {
  return has(key) && data_->find(key)->as<std::string>() != nullptr;
}

bool Config::is_enabled(const std::string& key) const {
  const Json* json = data_->find(key);
  if (json == nullptr) return false;
  if (const auto* on = json->as<bool>()) return *on;
  if (const auto* word = json->as<std::string>()) return !word->empty() && *word != "none";
  if (const auto* list = json->as<Json::Array>()) return !list->empty();
  if (const auto* object = json->as<Json::Object>()) return !object->empty();
  return finite_number(*json) != 0.0;
}

std::size_t Config::size(const std::string& key, std::optional<std::size_t> fallback) const {
  return data_->one(key, fallback, positive_size, concat("a whole number from 1 to ", kMaxSize));
}

double Config::number(const std::string& key, std::optional<double> fallback) const {
  return data_->one(key, fallback, finite_number, "a finite number");
}

double Config::number_in(const std::string& key, Range range,
                         std::optional<double> fallback) const {
  const double value = number(key, fallback);
  if (value >= range.lowest && value <= range.highest) return value;
  data_->refuse(key, concat("a number from ", range.lowest, " to ", range.highest),
                describe(data_->find(key)));
}

bool Config::flag(const std::string& key, std::optional<bool> fallback) const {
  return data_->one(key, fallback, exactly<bool>, "true or false");
}

std::string Config::text(const std::string& key, std::optional<std::string> fallback) const {
  return data_->one(key, std::move(fallback), exactly<std::string>, "a string");
}

std::vector<std::int64_t> Config::integers(const std::string& key, std::size_t most) const {
  return data_->many(key, whole_number, "a whole number or a list of them", most);
}

std::vector<double> Config::numbers(const std::string& key) const {
  return data_->many(key, finite_number, "a finite number or a list of them");
}

std::vector<double> Config::bounds(const std::string& key) const {
  return data_->many(key, bound, "a number or a list of them");
}

std::vector<std::string> Config::texts(const std::string& key) const {
  return data_->many(key, exactly<std::string>, "a string or a list of them");
}

std::vector<std::vector<std::int64_t>> Config::integer_lists(const std::string& key) const {
  return data_->many(key, whole_numbers, "a list of lists of whole numbers", kMaxJsonValues);
}

std::optional<Config> Config::section(const std::string& key) const {
  const Json* json = data_->find(key);
  if (json == nullptr) return std::nullopt;
  if (json->as<Json::Object>() == nullptr) data_->refuse(key, "an object", json->describe());
  // It may lie in the defaults, so it keeps those alive too.
  return Config(
      std::make_shared<const Data>(Data{{data_, json}, data_->origin, data_->section + key + "."}));
}

}  // namespace kvfork
