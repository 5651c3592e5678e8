#include "sampler/reducer.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "sampler/distribution.h"
#include "sampler/keyed_random.h"
#include "sampler/normaliser.h"
#include "sampler/penalties.h"
#include "sampler/sliced_row.h"
#include "sampler/top_tokens.h"

namespace kvfork {

// Every buffer grows to the size it needs and stays, so only the lists of a result allocate.
class Reducer::Scratch {
 public:
  explicit Scratch(const kernels::Kernels& kernels) : kernels_(&kernels), distribution_(kernels) {}

  Reduced reduce(std::span<const float> logits, const Reduction& reduction, ThreadPool* helpers) {
    Reduced result;
    raw_.assign(*kernels_, logits, helpers);
    const std::optional<Normaliser> normaliser = normalise(*kernels_, raw_, slice_masses_);
    if (!normaliser) {
      result.status = Reduced::Status::kNotFinite;
      return result;
    }
    result.normaliser = *normaliser;
    result.greedy = raw_.best();

    if (reduction.top > 0) result.top = list_top(reduction, *normaliser);
    gather(reduction.chosen, result.chosen_logits);
    if (!reduction.all_logits.empty()) std::ranges::copy(logits, reduction.all_logits.begin());
    if (!reduction.mass_of.empty()) result.log_mass = log_mass(reduction.mass_of, *normaliser);
    if (reduction.entropy) result.entropy = entropy(*kernels_, raw_, *normaliser);
    if (reduction.rank) result.rank = rank_of(reduction.chosen.front(), logits);

    if (reduction.draw) {
      if (const std::optional<Token> token = next_token(*reduction.draw, helpers)) {
        result.drawn = {.token = *token, .logprob = normaliser->logprob(logits[*token])};
      } else {
        result.status = Reduced::Status::kNothingToDraw;
      }
    }
    return result;
  }

 private:
  static std::uint32_t rank_of(Token token, std::span<const float> logits) {
    const float own = logits[token];
    std::uint32_t rank = 1;
    for (const float logit : logits.first(token)) rank += logit >= own ? 1 : 0;
    for (const float logit : logits.subspan(token)) rank += logit > own ? 1 : 0;
    return rank;
  }

  std::optional<Token> next_token(const Draw& draw, ThreadPool* helpers) {
    const SlicedRow* scores = &raw_;
    if (Penalties::apply_to(draw)) {
      derived_.assign(*kernels_, penalties_.apply(raw_.scores(), draw), helpers);
      scores = &derived_;
    }
    if (scores->peak() == kBanned) return std::nullopt;

    const Sampling& sampling = *draw.sampling;
    if (sampling.temperature == 0 || sampling.top_p == 0) return scores->best();
    distribution_.assign(*scores, sampling);
    return distribution_.draw(KeyedRandom(draw.key, draw.output.size()));
  }

  std::vector<TokenLogprob> list_top(const Reduction& reduction, Normaliser normaliser) {
    const auto& among = reduction.top_among;
    if (among && among->empty()) return {};
    const std::span<const Rank> ranks =
        top_tokens_.list(among ? subset(*among) : raw_, reduction.top);
    std::vector<TokenLogprob> top;
    top.reserve(ranks.size());
    for (const Rank rank : ranks) {
      top.push_back({.token = among ? (*among)[rank.token] : rank.token,
                     .logprob = normaliser.logprob(rank.score)});
    }
    return top;
  }

  // The subset is normalised by its own peak, so a mass too small for a float still has a log.
  float log_mass(std::span<const Token> tokens, Normaliser normaliser) {
    const SlicedRow& logits = subset(tokens);
    return std::min(normaliser.logprob(logits.peak()) + log_sum(*kernels_, logits), 0.0F);
  }

  // The logits of `tokens`, as a row of their own.
  const SlicedRow& subset(std::span<const Token> tokens) {
    gather(tokens, gathered_);
    derived_.assign(*kernels_, gathered_);
    return derived_;
  }

  void gather(std::span<const Token> tokens, std::vector<float>& logits) const {
    logits.resize(tokens.size());
    for (std::size_t i = 0; i < tokens.size(); ++i) logits[i] = raw_.scores()[tokens[i]];
  }

  const kernels::Kernels* kernels_;
  SlicedRow raw_;
  SlicedRow derived_;  // A subset of the logits, or the scores after penalties.
  std::vector<float> gathered_;
  std::vector<float> slice_masses_;
  TopTokens top_tokens_;
  Penalties penalties_;
  Distribution distribution_;
};

Reducer::Reducer(const kernels::Kernels& kernels) : scratch_(std::make_unique<Scratch>(kernels)) {}
Reducer::Reducer(Reducer&&) noexcept = default;
Reducer& Reducer::operator=(Reducer&&) noexcept = default;
Reducer::~Reducer() = default;

Reduced Reducer::reduce(std::span<const float> logits, const Reduction& reduction,
                        ThreadPool* helpers) {
  return scratch_->reduce(logits, reduction, helpers);
}

}  // namespace kvfork
