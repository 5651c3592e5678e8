#include <algorithm>

#include "bindings.h"

namespace kvfork::bindings {
namespace {

using View = nb::ndarray<nb::numpy, const float>;

void make_set(SharedTokens* self, std::vector<Token> ids) {
  std::ranges::sort(ids);
  // Not std::ranges, whose subrange Clang 14 cannot compile from libstdc++.
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
  new (self) SharedTokens{std::make_shared<const std::vector<Token>>(std::move(ids))};
}

void make_score_request(ScoreRequest* self, const Prompt& prompt, std::size_t first,
                        bool after_last, std::size_t top_logprobs, const SharedTokens* mass_of,
                        bool entropy, bool ranks, std::optional<std::size_t> layer,
                        bool next_logprobs, const SharedTokens* next_among) {
  new (self) ScoreRequest{.prompt = prompt,
                          .first = first,
                          .after_last = after_last,
                          .top_logprobs = top_logprobs,
                          .mass_of = ids_of(mass_of),
                          .entropy = entropy,
                          .ranks = ranks,
                          .layer = layer,
                          .next_logprobs = next_logprobs,
                          .next_among = ids_of(next_among)};
}

void make_hidden_request(HiddenRequest* self, const Prompt& prompt, std::vector<std::size_t> layers,
                         const std::vector<std::pair<std::size_t, std::size_t>>& spans) {
  HiddenRequest request = {.prompt = prompt, .layers = std::move(layers)};
  for (const auto& [first, end] : spans) request.spans.push_back({first, end});
  new (self) HiddenRequest(std::move(request));
}

// Flat.
nb::ndarray<nb::numpy, float> layer_of(Hidden& hidden, std::size_t index) {
  std::vector<float>& floats = hidden.layers.at(index);
  return {floats.data(), {floats.size()}};
}

nb::typed<nb::list, std::pair<int, std::vector<Token>>> candidates(const Branches& branches) {
  nb::list pairs;
  for (const Candidate& candidate : branches.candidates()) {
    pairs.append(nb::make_tuple(candidate.position, candidate.tokens));
  }
  return pairs;
}

auto next_scores(const Branches& branches, const ModelInfo& info,
                 const std::vector<std::size_t>& rows,
                 const std::optional<std::vector<Token>>& tokens, bool normalised,
                 nb::handle report) {
  const auto method = normalised ? &Branches::next_logprobs : &Branches::next_logits;
  return make_array<float>(
      {rows.size(), tokens ? tokens->size() : info.vocab_size}, [&](std::span<float> out) {
        blocking(report,
                 [&](const Watcher& watcher) { (branches.*method)(rows, tokens, out, watcher); });
      });
}

// The ids and the log-probabilities, each flat.
auto get_top(Pending<std::vector<TokenLogprob>>& pending, nb::handle report) {
  const std::vector<TokenLogprob> top = get(pending, report);
  const auto column = [&]<typename T>(T TokenLogprob::* field) {
    return make_array<T>(
        {top.size()}, [&](std::span<T> out) { std::ranges::transform(top, out.begin(), field); });
  };
  return std::pair(column(&TokenLogprob::token), column(&TokenLogprob::logprob));
}

}  // namespace

void bind_scoring(nb::module_& module) {
  nb::class_<SharedTokens>(module, "TokenSet").def("__init__", make_set, "ids"_a);

  nb::class_<ScoreRequest>(module, "ScoreRequest")
      .def("__init__", make_score_request, "prompt"_a, nb::kw_only(), "first"_a = 0,
           "after_last"_a = false, "top_logprobs"_a = 0, "mass_of"_a = nb::none(),
           "entropy"_a = false, "ranks"_a = false, "layer"_a = nb::none(),
           "next_logprobs"_a = false, "next_among"_a = nb::none());

  nb::class_<Score>(module, "Score")
      .def_ro("logprobs", &Score::logprobs)
      .def_ro("is_greedy", &Score::is_greedy)
      .def_prop_ro("top_logprobs", [](const Score& self) { return to_pairs(self.top_logprobs); })
      .def_ro("log_masses", &Score::log_masses)
      .def_ro("entropies", &Score::entropies)
      .def_ro("ranks", &Score::ranks)
      .def_prop_ro(
          "next_logprobs",
          [](const Score& self) {
            return View(self.next_logprobs.data(), {self.next_logprobs.size()});
          },
          nb::rv_policy::reference_internal)
      .def_ro("cached_tokens", &Score::cached_tokens)
      .def("raise_error", raise_error<Score>);

  nb::class_<HiddenRequest>(module, "HiddenRequest")
      .def("__init__", make_hidden_request, "prompt"_a, "layers"_a, "spans"_a);

  nb::class_<Hidden>(module, "Hidden")
      .def("layer", layer_of, "index"_a, nb::rv_policy::reference_internal)
      .def("raise_error", raise_error<Hidden>);

  nb::class_<Branches>(module, "Branches")
      .def("__len__", &Branches::size)
      .def_prop_ro("candidates", candidates)
      .def_prop_ro(
          "logprobs",
          [](const Branches& self) { return View(self.logprobs().data(), {self.size()}); },
          nb::rv_policy::reference_internal)
      .def(
          "hidden",
          [](const Branches& self, const ModelInfo& info) {
            return View(self.hidden().data(), {self.size(), info.hidden_size});
          },
          "info"_a, nb::rv_policy::reference_internal)
      .def("next_scores", next_scores, "info"_a, "rows"_a, "tokens"_a.none(), "normalised"_a,
           "watcher"_a = nb::none())
      .def("start_next_top", &Branches::start_next_top, "count"_a, nb::call_guard<ReleasedGil>());

  bind_pending<std::vector<Score>>(module, "PendingScores");
  bind_pending<std::vector<Hidden>>(module, "PendingHidden");
  bind_pending<Branches>(module, "PendingBranches");
  bind_pending<Pending<Branches>>(module, "PendingCandidates");
  bind_pending<std::vector<TokenLogprob>>(module, "PendingTop", get_top);
}

}  // namespace kvfork::bindings
