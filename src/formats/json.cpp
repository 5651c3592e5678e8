#include "formats/json.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/text.h"
#include "formats/errors.h"

namespace kvfork {
namespace {

// What each null of a text stands for: itself, or a number that JSON cannot spell.
using Nulls = std::vector<Json>;

[[noreturn]] void refuse_size() {
  throw FormatError(concat("its JSON has more than ", kMaxJsonValues, " values"));
}

[[noreturn]] void refuse_syntax(std::string_view text, std::size_t position) {
  if (position >= text.size()) throw FormatError("its JSON is cut short");
  const auto line = 1 + std::ranges::count(text.substr(0, position), '\n');
  throw FormatError(concat("its JSON is not valid at line ", line, ", near byte ", position));
}

// On an error the parser spells out each control character before it, at eight times the size.
void check_line_breaks(std::string_view text) {
  const auto is_break = [](char byte) { return byte == '\n' || byte == '\r' || byte == '\t'; };
  if (std::cmp_less_equal(std::ranges::count_if(text, is_break), kMaxJsonBreaks)) return;
  throw FormatError(concat("its JSON has more than ", kMaxJsonBreaks, " line breaks and tabs"));
}

// The parser knows no NaN or Infinity, so each goes through it as a null.
std::string replace_non_finite(std::string_view text, Nulls& nulls) {
  using Limits = std::numeric_limits<double>;
  const std::array<Json::Member, 4> words{{{"null", {nullptr}},
                                           {"NaN", {Limits::quiet_NaN()}},
                                           {"Infinity", {Limits::infinity()}},
                                           {"-Infinity", {-Limits::infinity()}}}};
  const auto is_next = [&](const Json::Member& word) { return text.starts_with(word.key); };
  std::string plain;
  plain.reserve(text.size());
  bool in_string = false;
  while (!text.empty()) {
    const auto word = in_string ? words.end() : std::ranges::find_if(words, is_next);
    if (word != words.end()) {
      if (nulls.size() == kMaxJsonValues) refuse_size();
      nulls.push_back(word->value);
      plain += "null";
      text.remove_prefix(word->key.size());
    } else {
      const std::string_view piece = text.substr(0, text.front() == '\\' ? 2 : 1);
      if (piece == "\"") in_string = !in_string;
      plain += piece;
      text.remove_prefix(piece.size());
    }
  }
  return plain;
}

// Receives the parser's events, and enforces the limits before memory is spent.
class TreeBuilder {
 public:
  TreeBuilder(Json::Dialect dialect, Nulls nulls) : dialect_(dialect), nulls_(std::move(nulls)) {}

  Json build(std::string_view text) {
    // The parser would take a zero byte for the end.
    if (const std::size_t zero = text.find('\0'); zero != std::string_view::npos) {
      refuse_syntax(text, zero);
    }
    if (!nlohmann::json::sax_parse(text, this)) refuse_syntax(text, error_position_);
    return std::move(root_);
  }

  bool null() { return add(next_null_ < nulls_.size() ? std::move(nulls_[next_null_++]) : Json{}); }
  bool boolean(bool flag) { return add({flag}); }
  bool number_integer(std::int64_t number) { return add({number}); }
  bool number_unsigned(std::uint64_t number) {
    if (std::in_range<std::int64_t>(number)) return add({static_cast<std::int64_t>(number)});
    return add({static_cast<double>(number)});
  }
  bool number_float(double number, const std::string& /*spelling*/) { return add({number}); }
  bool string(std::string& text) { return add({std::move(text)}); }
  static bool binary(const nlohmann::json::binary_t& /*never in text*/) { return false; }

  bool start_array(std::size_t /*size*/) { return open({Json::Array{}}); }
  bool end_array() { return close(); }
  bool start_object(std::size_t /*size*/) { return open({Json::Object{}}); }
  bool key(std::string& text) {
    auto& members = std::get<Json::Object>(unclosed_.back().value);
    members.push_back({std::move(text), {}, members.size()});
    return true;
  }
  bool end_object() {
    sort_members(std::get<Json::Object>(unclosed_.back().value));
    return close();
  }

  bool parse_error(std::size_t bytes_read, const std::string& /*token*/,
                   const std::exception& /*error*/) {
    error_position_ = bytes_read - 1;
    return false;
  }

 private:
  bool add(Json json) {
    if (++values_ > kMaxJsonValues) refuse_size();
    if (unclosed_.empty()) {
      root_ = std::move(json);
    } else if (auto* array = std::get_if<Json::Array>(&unclosed_.back().value)) {
      array->push_back(std::move(json));
    } else {
      std::get<Json::Object>(unclosed_.back().value).back().value = std::move(json);
    }
    return true;
  }

  bool open(Json container) {
    if (unclosed_.size() == kMaxJsonDepth) {
      throw FormatError(concat("its JSON is nested more than ", kMaxJsonDepth, " deep"));
    }
    unclosed_.push_back(std::move(container));
    return true;
  }

  bool close() {
    Json container = std::move(unclosed_.back());
    unclosed_.pop_back();
    return add(std::move(container));
  }

  void sort_members(Json::Object& members) const {
    // Reversed first, so that the last of a repeated key is the one to stay.
    std::reverse(members.begin(), members.end());
    std::stable_sort(members.begin(), members.end(),
                     [](const auto& a, const auto& b) { return a.key < b.key; });
    const auto same_key = [](const auto& a, const auto& b) { return a.key == b.key; };
    const auto repeated = std::adjacent_find(members.begin(), members.end(), same_key);
    if (repeated != members.end() && dialect_ == Json::Dialect::kStrict) {
      throw FormatError(concat("it names ", excerpt(repeated->key), " twice"));
    }
    members.erase(std::unique(repeated, members.end(), same_key), members.end());
  }

  Json::Dialect dialect_;
  Nulls nulls_;
  std::size_t next_null_ = 0;
  std::size_t values_ = 0;
  std::size_t error_position_ = 0;
  std::vector<Json> unclosed_;
  Json root_;
};

}  // namespace

Json Json::parse(std::string_view text, Dialect dialect) {
  check_line_breaks(text);
  if (dialect == Dialect::kStrict) return TreeBuilder(dialect, {}).build(text);
  Nulls nulls;
  const std::string plain = replace_non_finite(text, nulls);
  return TreeBuilder(dialect, std::move(nulls)).build(plain);
}

const Json* Json::find(std::string_view key) const {
  const auto* members = as<Object>();
  if (members == nullptr) return nullptr;
  const auto found = std::ranges::lower_bound(*members, key, std::less<>(), &Member::key);
  return found != members->end() && found->key == key ? &found->value : nullptr;
}

std::string Json::describe() const {
  if (const auto* flag = as<bool>()) return *flag ? "true" : "false";
  if (const auto* integer = as<std::int64_t>()) return concat(*integer);
  if (const auto* number = as<double>()) return concat(*number);
  if (const auto* text = as<std::string>()) return excerpt(*text);
  if (as<Array>() != nullptr) return "a list";
  return as<Object>() != nullptr ? "an object" : "null";
}

std::string Json::text() const {  // NOLINT(misc-no-recursion): the depth is bounded.
  if (const auto* string = as<std::string>()) return json_string(*string);
  if (const auto* integer = as<std::int64_t>()) return std::to_string(*integer);
  if (const auto* number = as<double>()) {
    if (std::isfinite(*number)) return nlohmann::json(*number).dump();
    return std::isnan(*number) ? "NaN" : *number > 0 ? "Infinity" : "-Infinity";
  }
  const auto* list = as<Array>();
  const auto* members = as<Object>();
  if (list == nullptr && members == nullptr) return describe();
  std::string all(1, list != nullptr ? '[' : '{');
  for (std::size_t i = 0; i < (list != nullptr ? list->size() : members->size()); ++i) {
    if (i > 0) all += ',';
    if (members != nullptr) all += json_string((*members)[i].key) + ':';
    all += (list != nullptr ? (*list)[i] : (*members)[i].value).text();
  }
  all += list != nullptr ? ']' : '}';
  return all;
}

std::string json_string(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string excerpt(std::string_view text) {
  constexpr std::size_t kMaxBytes = 128;
  return json_string(text.substr(0, kMaxBytes)) + (text.size() > kMaxBytes ? "..." : "");
}

}  // namespace kvfork
