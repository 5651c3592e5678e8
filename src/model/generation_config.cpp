#include "model/generation_config.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "base/text.h"
#include "formats/json.h"

namespace kvfork {
namespace {

// Some models ban a whole script, so these lists are limited only by the file's size.
constexpr std::size_t kMaxBans = kMaxJsonValues;

std::vector<Token> in_vocabulary(const std::vector<std::int64_t>& ids, std::size_t vocab_size) {
  std::vector<Token> tokens;
  for (const std::int64_t id : ids) {
    if (id >= 0 && std::cmp_less(id, vocab_size)) tokens.push_back(static_cast<Token>(id));
  }
  return tokens;
}

std::vector<std::vector<Token>> read_bad_words(const Config& config, std::size_t vocab_size) {
  const std::vector<Token> ends = read_tokens(config, "eos_token_id", vocab_size);
  std::vector<std::vector<Token>> words;
  for (const std::vector<std::int64_t>& ids : config.integer_lists("bad_words_ids")) {
    std::vector<Token> word = in_vocabulary(ids, vocab_size);
    if (word.empty() || word.size() < ids.size()) continue;
    // As in transformers, an end token is never a bad word by itself.
    if (word.size() > 1 || std::ranges::count(ends, word[0]) == 0) words.push_back(std::move(word));
  }
  return words;
}

// The first key that forces or reweighs tokens in a way that is not implemented, or null.
const char* unsupported_key(const Config& config) {
  for (const char* key : {"forced_bos_token_id", "forced_eos_token_id"}) {
    if (!config.integers(key).empty()) return key;
  }
  for (const char* key : {"encoder_repetition_penalty", "guidance_scale"}) {
    if (config.number(key, 1) != 1) return key;
  }
  for (const char* key :
       {"constraints", "encoder_no_repeat_ngram_size", "exponential_decay_length_penalty",
        "force_words_ids", "sequence_bias", "token_healing", "watermarking_config"}) {
    if (config.is_enabled(key)) return key;
  }
  return nullptr;
}

}  // namespace

std::vector<Token> read_tokens(const Config& config, const std::string& key, std::size_t vocab_size,
                               std::size_t most) {
  return in_vocabulary(config.integers(key, most), vocab_size);
}

GenerationRules read_generation_rules(const Config& config, std::size_t vocab_size) {
  GenerationRules rules;
  rules.suppress_tokens = read_tokens(config, "suppress_tokens", vocab_size, kMaxBans);
  rules.begin_suppress_tokens = read_tokens(config, "begin_suppress_tokens", vocab_size, kMaxBans);
  rules.bad_words = read_bad_words(config, vocab_size);
  if (config.is_enabled("no_repeat_ngram_size")) {
    rules.no_repeat_ngram_size = config.size("no_repeat_ngram_size");
  }
  rules.stop_strings = config.texts("stop_strings");
  std::erase(rules.stop_strings, "");
  if (const char* key = unsupported_key(config)) {
    rules.problem = concat(config.origin(), " sets ", key, ", which kvfork does not implement. To ",
                           "generate without it, remove it from a copy of the model's folder.");
  }
  return rules;
}

}  // namespace kvfork
