#include "sampler/settings.h"

#include <cmath>
#include <limits>

#include "base/text.h"
#include "kvfork/error.h"
#include "sampler/keyed_random.h"

namespace kvfork {
namespace {

// A setting that multiplies or divides a logit stays well clear of subnormal and infinite results.
bool is_usable_factor(float value) { return value >= 1e-30F && value <= 1e30F; }

bool is_share(double value) { return value >= 0 && value <= 1; }

template <typename Value>
void require(bool holds, const char* setting, Value value, const char* range) {
  if (!holds) throw InputError(concat(setting, " is ", value, ", but must be ", range));
}

void check_token_id(Token id, std::size_t vocab_size, const char* what, std::size_t index) {
  if (id >= 0 && static_cast<std::size_t>(id) < vocab_size) return;
  throw InputError(concat(what, " has token id ", id, " at index ", index,
                          ", but this model's ids run from 0 to ", vocab_size - 1,
                          "; use the ids of the model's own tokenizer"));
}

void check_bias(const Sampling& sampling, std::size_t vocab_size) {
  std::size_t index = 0;
  for (const auto& [token, bias] : sampling.logit_bias) {
    check_token_id(token, vocab_size, "logit_bias", index++);
    if (std::isnan(bias) || bias == std::numeric_limits<float>::infinity()) {
      throw InputError(
          concat("logit_bias for token ", token, " is ", bias,
                 ", but must be finite or minus infinity; to force a token, use allow"));
    }
  }
}

void check_filters(const Sampling& sampling) {
  require(sampling.top_k >= 0, "top_k", sampling.top_k, "1 or more, or 0 for no limit");
  require(is_share(sampling.top_p), "top_p", sampling.top_p, "from 0 to 1 (1 is off)");
  require(is_share(sampling.min_p), "min_p", sampling.min_p, "from 0 to 1 (0 is off)");

  const auto refuse_if_greedy = [&](bool is_set, const char* filter) {
    if (!is_set || sampling.temperature > 0) return;
    throw InputError(concat(filter, " needs a temperature, as decoding is greedy without one; ",
                            "set temperature (1 keeps the model's distribution) or drop ", filter));
  };
  refuse_if_greedy(sampling.top_k != 0, "top_k");
  refuse_if_greedy(sampling.top_p != 1, "top_p");
  refuse_if_greedy(sampling.min_p != 0, "min_p");
}

}  // namespace

void check_sampling(const Sampling& sampling, std::size_t vocab_size) {
  check_bias(sampling, vocab_size);
  require(is_usable_factor(sampling.repetition_penalty), "repetition_penalty",
          sampling.repetition_penalty, "from 1e-30 to 1e30 (1 is off)");
  require(std::isfinite(sampling.presence_penalty), "presence_penalty", sampling.presence_penalty,
          "finite (0 is off)");
  require(std::isfinite(sampling.frequency_penalty), "frequency_penalty",
          sampling.frequency_penalty, "finite (0 is off)");
  if (sampling.allow) {
    if (sampling.allow->empty()) {
      throw InputError("allow is empty, so no token can be picked; list some ids, or leave it out");
    }
    check_token_ids(*sampling.allow, vocab_size, "allow");
  }
  require(sampling.temperature == 0 || is_usable_factor(sampling.temperature), "temperature",
          sampling.temperature, "from 1e-30 to 1e30, or 0 for greedy");
  check_filters(sampling);
}

void check_token_ids(std::span<const Token> ids, std::size_t vocab_size, const char* what) {
  for (std::size_t i = 0; i < ids.size(); ++i) check_token_id(ids[i], vocab_size, what, i);
}

std::uint64_t draw_key(std::uint64_t seed, std::uint32_t sample, std::span<const Token> prefix,
                       std::span<const Token> prompt) {
  std::uint64_t key = extend_key(extend_key(0, seed), sample);
  for (const std::span<const Token> tokens : {prefix, prompt}) {
    for (const Token token : tokens) key = extend_key(key, static_cast<std::uint32_t>(token));
  }
  return key;
}

}  // namespace kvfork
