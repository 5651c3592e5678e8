#include <array>
#include <cstdint>
#include <cstring>

#include "bindings.h"

namespace kvfork::bindings {
namespace {

struct SharedMask {
  explicit SharedMask(const nb::bytes& bytes) {
    std::vector<std::uint32_t> copy(bytes.size() / sizeof(std::uint32_t));
    if (!copy.empty()) std::memcpy(copy.data(), bytes.data(), std::span(copy).size_bytes());
    words = std::make_shared<const std::vector<std::uint32_t>>(std::move(copy));
  }

  TokenMask words;
};

void make_request(GenerationRequest* self, const Prompt& prompt, std::size_t max_new_tokens,
                  std::size_t min_new_tokens, bool ignore_eos, std::size_t top_logprobs,
                  std::vector<std::pair<Token, float>> logit_bias, float repetition_penalty,
                  float presence_penalty, float frequency_penalty,
                  std::optional<std::vector<Token>> allow, float temperature, int top_k,
                  double top_p, double min_p, std::optional<std::uint64_t> seed,
                  std::uint32_t sample, std::size_t penalty_start, bool draft,
                  const SharedMask* mask, bool in_parts, std::vector<Token> stop_tokens) {
  new (self) GenerationRequest{.prompt = prompt,
                               .max_new_tokens = max_new_tokens,
                               .min_new_tokens = min_new_tokens,
                               .ignore_eos = ignore_eos,
                               .top_logprobs = top_logprobs,
                               .sampling = {.logit_bias = std::move(logit_bias),
                                            .repetition_penalty = repetition_penalty,
                                            .presence_penalty = presence_penalty,
                                            .frequency_penalty = frequency_penalty,
                                            .allow = std::move(allow),
                                            .temperature = temperature,
                                            .top_k = top_k,
                                            .top_p = top_p,
                                            .min_p = min_p,
                                            .seed = seed,
                                            .sample = sample},
                               .penalty_start = penalty_start,
                               .draft = draft,
                               .mask = mask != nullptr ? mask->words : nullptr,
                               .in_parts = in_parts,
                               .stop_tokens = std::move(stop_tokens)};
}

std::optional<std::string> finish_reason(const Generation& part) {
  constexpr std::array kNames = {"stop", "length", "cancelled", "error"};
  if (!part.finish_reason) return std::nullopt;
  return kNames.at(static_cast<std::size_t>(*part.finish_reason));
}

std::vector<Generation> poll(GenerationStream& stream, double seconds) {
  const std::chrono::duration<double> timeout(seconds);
  const ReleasedGil released;
  return stream.poll(std::chrono::ceil<std::chrono::milliseconds>(timeout));
}

}  // namespace

void bind_generation(nb::module_& module) {
  nb::class_<SharedMask>(module, "TokenMask").def(nb::init<const nb::bytes&>(), "words"_a);

  const GenerationRequest defaults;
  const Sampling& sampling = defaults.sampling;
  nb::class_<GenerationRequest>(module, "GenerationRequest")
      .def("__init__", make_request, "prompt"_a, nb::kw_only(),
           "max_new_tokens"_a = defaults.max_new_tokens,
           "min_new_tokens"_a = defaults.min_new_tokens, "ignore_eos"_a = defaults.ignore_eos,
           "top_logprobs"_a = defaults.top_logprobs, "logit_bias"_a = sampling.logit_bias,
           "repetition_penalty"_a = sampling.repetition_penalty,
           "presence_penalty"_a = sampling.presence_penalty,
           "frequency_penalty"_a = sampling.frequency_penalty, "allow"_a = nb::none(),
           "temperature"_a = sampling.temperature, "top_k"_a = sampling.top_k,
           "top_p"_a = sampling.top_p, "min_p"_a = sampling.min_p, "seed"_a = nb::none(),
           "sample"_a = sampling.sample, "penalty_start"_a = defaults.penalty_start,
           "draft"_a = defaults.draft, "mask"_a = nb::none(), "in_parts"_a = defaults.in_parts,
           "stop_tokens"_a = defaults.stop_tokens);

  nb::class_<Generation>(module, "Generation")
      .def_ro("row", &Generation::row)
      .def_ro("tokens", &Generation::tokens)
      .def_ro("logprobs", &Generation::logprobs)
      .def_prop_ro("top_logprobs",
                   [](const Generation& self) { return to_pairs(self.top_logprobs); })
      .def_ro("cached_tokens", &Generation::cached_tokens)
      .def_prop_ro("finish_reason", finish_reason)
      .def("raise_error", raise_error<Generation>);

  nb::class_<BeamRequest>(module, "BeamRequest")
      .def(nb::init<GenerationRequest, std::size_t, float>(), "row"_a, "beams"_a,
           "length_penalty"_a);
  nb::class_<Beams>(module, "Beams")
      .def_ro("best", &Beams::best)
      .def("raise_error", raise_error<Beams>);
  bind_pending<std::vector<Beams>>(module, "PendingBeams");

  nb::class_<GenerationStream>(module, "GenerationStream")
      .def("poll", poll, "seconds"_a)
      .def_prop_ro("done", &GenerationStream::done)
      .def_prop_ro("ready", &GenerationStream::ready)
      .def_prop_ro("progress", progress_of<GenerationStream>)
      .def_prop_ro("generated_tokens", &GenerationStream::generated_tokens)
      .def(
          "guide",
          [](GenerationStream& self, std::size_t row, const SharedMask& mask) {
            self.guide(row, mask.words);
          },
          "row"_a, "mask"_a)
      .def("cancel_row", nb::overload_cast<std::size_t>(&GenerationStream::cancel), "row"_a)
      .def("cancel", nb::overload_cast<>(&GenerationStream::cancel));
}

}  // namespace kvfork::bindings
