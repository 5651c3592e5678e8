#include "decode/bans.h"

#include <cstddef>

namespace kvfork {

void add_bans(const GenerationRules& rules, std::span<const Token> prompt,
              std::span<const Token> output, std::vector<Token>& banned) {
  banned.insert(banned.end(), rules.suppress_tokens.begin(), rules.suppress_tokens.end());
  if (output.empty()) {
    banned.insert(banned.end(), rules.begin_suppress_tokens.begin(),
                  rules.begin_suppress_tokens.end());
  }

  const std::size_t length = prompt.size() + output.size();
  const auto text = [&](std::size_t i) {
    return i < prompt.size() ? prompt[i] : output[i - prompt.size()];
  };
  // Bans the last of a word's tokens if the text ends with the others.
  const auto ban_word = [&](std::size_t size, const auto& word) {
    if (size > length + 1) return;
    for (std::size_t i = 0; i + 1 < size; ++i) {
      if (word(i) != text(length + 1 - size + i)) return;
    }
    banned.push_back(word(size - 1));
  };
  for (const std::vector<Token>& word : rules.bad_words) {
    ban_word(word.size(), [&](std::size_t i) { return word[i]; });
  }
  const std::size_t ngram = rules.no_repeat_ngram_size;
  for (std::size_t start = 0; ngram > 0 && start + ngram <= length; ++start) {
    ban_word(ngram, [&](std::size_t i) { return text(start + i); });
  }
}

}  // namespace kvfork
