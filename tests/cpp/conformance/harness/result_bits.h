// The engine's results as bits, to compare exactly.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <span>
#include <vector>

#include "conformance/harness/table.h"
#include "kvfork/kvfork.h"

namespace kvfork::testing {

inline void append(Bits& bits, std::span<const float> numbers) {
  for (const float number : numbers) bits.push_back(std::bit_cast<std::uint32_t>(number));
}

inline void append(Bits& bits, const std::vector<TokenLogprob>& top) {
  for (const auto& [token, logprob] : top) {
    bits.insert(bits.end(),
                {static_cast<std::uint32_t>(token), std::bit_cast<std::uint32_t>(logprob)});
  }
}

// Token by token, so that a cancelled row's bits are the start of the whole row's.
inline void append(Bits& bits, const Generation& part) {
  for (std::size_t i = 0; i < part.tokens.size(); ++i) {
    append(bits, std::vector<TokenLogprob>{{part.tokens[i], part.logprobs.at(i)}});
    if (!part.top_logprobs.empty()) append(bits, part.top_logprobs.at(i));
  }
  if (part.error) std::rethrow_exception(part.error);
  if (part.finish_reason && part.finish_reason != FinishReason::kCancelled) {
    bits.push_back(static_cast<std::uint32_t>(*part.finish_reason));
  }
}

inline Bits bits_of(const Score& score) {
  if (score.error) std::rethrow_exception(score.error);
  Bits bits = bits_of(score.logprobs);
  bits.insert(bits.end(), score.is_greedy.begin(), score.is_greedy.end());
  for (const auto& top : score.top_logprobs) append(bits, top);
  append(bits, score.log_masses);
  append(bits, score.entropies);
  bits.insert(bits.end(), score.ranks.begin(), score.ranks.end());
  return bits;
}

inline Bits bits_of(const Branches& branches) {
  Bits bits = bits_of(branches.logprobs());
  append(bits, branches.hidden());
  append(bits, branches.next_top(2));
  return bits;
}

}  // namespace kvfork::testing
