// What a file's keys under "tokenizer." say.
#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "base/text.h"
#include "gguf/model.h"

namespace kvfork::gguf {
namespace {

// A file names one end token, and often not the one that ends a turn.
constexpr auto kEndSpellings = std::to_array<std::string_view>(
    {"</s>", "<eos>", "<end_of_turn>", "<turn|>", "<|call|>", "<|end|>", "<|end_of_text|>",
     "<|endoftext|>", "<|eom_id|>", "<|eot_id|>", "<|im_end|>", "<|return|>", "<|tool_response>"});

std::span<const Json> list_at(const Json& metadata, const char* key) {
  const auto* items = metadata.find_as<Json::Array>(key);
  return items != nullptr ? std::span(*items) : std::span<const Json>();
}

}  // namespace

std::string Model::tokenizer() const {
  constexpr std::string_view kStart = "tokenizer.";
  std::string text = "{\"architecture\":" + json_string(architecture_);
  for (const auto& [key, value, position] : *metadata_.as<Json::Object>()) {
    if (key.starts_with(kStart)) {
      text += "," + json_string(key.substr(kStart.size())) + ":" + value.text();
    }
  }
  return text + "}";
}

Json Model::end_tokens() const {
  Json::Array ends;
  for (const char* name : {"eos", "eot", "eom"}) {
    const Json* id = metadata_.find(concat("tokenizer.ggml.", name, "_token_id"));
    if (id != nullptr) ends.push_back(*id);
  }
  const auto tokens = list_at(metadata_, "tokenizer.ggml.tokens");
  const auto types = list_at(metadata_, "tokenizer.ggml.token_type");
  for (std::size_t id = 0; id < std::min(tokens.size(), types.size()); ++id) {
    const auto* spelling = tokens[id].as<std::string>();
    const auto* type = types[id].as<std::int64_t>();
    const bool is_added = type != nullptr && (*type == 3 || *type == 4);
    if (!is_added || spelling == nullptr || std::ranges::count(kEndSpellings, *spelling) == 0) {
      continue;
    }
    // gpt-oss ends each message of a turn with it. Gemma has the other as an HTML tag.
    if (*spelling == "<|end|>" && architecture_ == "gpt-oss") continue;
    if (*spelling == "</s>" && architecture_.starts_with("gemma")) continue;
    ends.push_back({static_cast<std::int64_t>(id)});
  }
  return {std::move(ends)};
}

}  // namespace kvfork::gguf
