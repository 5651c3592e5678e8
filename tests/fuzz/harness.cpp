#include "harness.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <variant>

#include "base/hash.h"
#include "formats/errors.h"
#include "formats/json.h"
#include "formats/safetensors.h"
#include "support/temp_folder.h"

namespace kvfork::fuzz {
namespace {

constexpr std::size_t kMaxMessageBytes = 4096;
constexpr std::size_t kMaxDataBytes = 1 << 16;

template <typename Kind>
const Kind& as(const Json* json) {
  if (json == nullptr || json->as<Kind>() == nullptr) throw FormatError("it is past repair");
  return *json->as<Kind>();
}

std::vector<const Json::Member*> members_as_written(const Json& json) {
  std::vector<const Json::Member*> members;
  for (const Json::Member& member : as<Json::Object>(&json)) members.push_back(&member);
  std::ranges::sort(members, {}, &Json::Member::position);
  return members;
}

SafetensorsHeader lay_out(const Json& json) {
  SafetensorsHeader header;
  for (const Json::Member* member : members_as_written(json)) {
    if (member->key == "__metadata__") {
      for (const Json::Member* item : members_as_written(member->value)) {
        header.metadata.emplace_back(item->key, as<std::string>(&item->value));
      }
      continue;
    }
    std::vector<std::size_t> shape;
    for (const Json& side : as<Json::Array>(member->value.find("shape"))) {
      shape.push_back(as<std::int64_t>(&side));
    }
    header.append(member->key, as<std::string>(member->value.find("dtype")), shape);
  }
  return header;
}

}  // namespace

void require(bool holds, std::string_view promise) {
  if (holds) return;
  std::cerr << "Broken promise: " << promise << '\n';
  std::abort();
}

void check_message(const Error& error) {
  const std::string_view message = error.what();
  const bool is_plain = std::ranges::none_of(message, [](unsigned char c) { return c < ' '; });
  if (is_plain && message.size() <= kMaxMessageBytes && message.ends_with('.')) return;
  require(false, "a refusal is a few whole sentences, unlike " + json_string(message));
}

std::filesystem::path scratch(std::string_view name) {
  static const testing::TempFolder folder;
  return folder / name;
}

std::string loosen(std::string_view file) {
  std::uint64_t length = 0;
  std::memcpy(&length, file.data(), sizeof length);
  return std::string(file.substr(sizeof length)).insert(length, 1, '\0');
}

std::optional<std::string> tighten(std::string_view loose) try {
  const std::string_view json = loose.substr(0, loose.find('\0'));
  const SafetensorsHeader header = lay_out(Json::parse(json, Json::Dialect::kStrict));
  std::string data(loose.substr(std::min(json.size() + 1, loose.size())));
  if (header.data_bytes() <= kMaxDataBytes) data.resize(header.data_bytes());
  return header.encode() + data;
} catch (const FormatError&) {
  return std::nullopt;
}

}  // namespace kvfork::fuzz

// Adds the seeds to the corpus, which is the first argument that is no flag.
// NOLINTNEXTLINE(readability-identifier-naming, readability-non-const-parameter): libFuzzer's.
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  namespace fuzz = kvfork::fuzz;
  char** const end = *argv + *argc;
  char** const corpus = std::find_if(*argv + 1, end, [](const char* word) { return *word != '-'; });
  for (const std::string& seed : fuzz::seeds()) {
    fuzz::require(fuzz::accepts(seed[0], seed.substr(1)),
                  "a seed is accepted: " + kvfork::excerpt(seed));
    if (corpus == end || !std::filesystem::is_directory(*corpus)) continue;
    const std::string name = kvfork::to_hex(kvfork::hash64(seed));
    kvfork::testing::write_file(std::filesystem::path(*corpus) / name, seed);
  }
  return 0;
}

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's.
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  if (size > 0) kvfork::fuzz::accepts(data[0], {data + 1, size - 1});
  return 0;
}
