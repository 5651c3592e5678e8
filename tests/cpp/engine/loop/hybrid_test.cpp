// What a recurrent state costs. That it changes no bit is for the conformance suite to show.
#include <algorithm>
#include <array>
#include <vector>

#include "conformance/harness/target.h"
#include "engine/fixture.h"
#include "support/tiny_families.h"

namespace kvfork::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

class Hybrids : public EngineTest {
 protected:
  static constexpr std::size_t kInterval = 256;
  static constexpr std::size_t kNewTokens = 5;

  Hybrids() { tiny = TinyFamily::lfm2(); }

  // The tokens that go through the layers for these rows, beyond those that they generate.
  std::size_t cost_of(Model& model, const std::vector<Prompt>& prompts) const {
    std::vector<GenerationRequest> requests;
    requests.reserve(prompts.size());
    for (const Prompt& prompt : prompts) {
      requests.push_back(continuing(prompt, kNewTokens));
      requests.back().draft = false;
      requests.back().sampling.allow = {static_cast<Token>(requests.size())};
    }
    const std::size_t before = model.stats().computed_tokens;
    const std::vector<Generation> outputs = model.generate(requests);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      // A prefix belongs to one model, so the row alone gets its tokens.
      Prompt& prompt = requests[i].prompt;
      if (prompt.prefix) {
        const auto kept = prompt.prefix->tokens().first(prompt.prefix_length.value_or(text.size()));
        prompt = {joined({kept.begin(), kept.end()}, prompt.tokens)};
      }
      expect_as_alone(outputs[i], requests[i]);
    }
    return model.stats().computed_tokens - before - prompts.size() * (kNewTokens - 1);
  }

  // None starts as the text goes on.
  static std::vector<Token> question(Token first) { return {0, first, 3, 4, 5, 6, 7}; }

  const std::vector<Token> text = random_tokens(700, 1);
};

TEST_F(Hybrids, AQuestionAboutAHeldOrLoadedTextComputesOnlyItsOwnTokens) {
  for (const TinyModel& family :
       {TinyFamily::lfm2(), TinyFamily::qwen3_5_moe(), TinyFamily::nemotron_h()}) {
    tiny = family;
    Model model = load();
    const Prefix held = model.prefix({text});
    EXPECT_EQ(model.stats().computed_tokens, text.size());
    EXPECT_EQ(cost_of(model, {{question(1), held}, {question(2), held}}), 2 * 7);
    held.save(folder / "text.kvf");

    Model later = load();
    const Prefix loaded = later.load_prefix(folder / "text.kvf");
    EXPECT_EQ(later.stats().computed_tokens, 0U);
    EXPECT_EQ(loaded.nbytes(), held.nbytes());
    EXPECT_EQ(cost_of(later, {{question(1), loaded}}), 7);
  }
}

TEST_F(Hybrids, AStoredTextComesBackWithItsState) {
  load({.store = folder / "store"}).prefix({text});
  Model model = load({.store = folder / "store"});
  const Prefix stored = model.prefix({text});
  EXPECT_EQ(model.stats().computed_tokens, 0U);
  model.clear_cache();
  EXPECT_EQ(cost_of(model, {{question(1), stored}}), 7);

  // Another text that starts alike replays from the file's nearest snapshot.
  model.clear_cache();
  const std::size_t before = model.stats().computed_tokens;
  model.prefix({joined({text.begin(), text.begin() + 600}, question(1))});
  EXPECT_EQ(model.stats().computed_tokens - before, 600 % kInterval + 7);
}

TEST_F(Hybrids, AForkReplaysLessThanAnIntervalAndOnlyOnce) {
  Model first = load();
  ASSERT_EQ(first.info().snapshot_interval, kInterval);
  first.prefix({text}).save(folder / "text.kvf");
  for (const std::size_t length : {100, 256, 510, 699}) {
    Model model = load();
    const Prefix loaded = model.load_prefix(folder / "text.kvf");
    EXPECT_EQ(cost_of(model, {{question(1), loaded, length}}), length % kInterval + 7);
    EXPECT_EQ(cost_of(model, {{question(2), loaded, length}}), 7);
  }
}

TEST_F(Hybrids, RowsThatArriveWithTheirTextComputeItOnce) {
  Model model = load();
  std::vector<Prompt> prompts;
  for (Token first = 1; first <= 6; ++first) prompts.push_back({joined(text, {first, 3, 4})});
  EXPECT_EQ(cost_of(model, prompts), text.size() + 6 * 3);

  model.clear_cache();
  EXPECT_EQ(cost_of(model, std::vector<Prompt>(4, {text})), text.size());
}

TEST_F(Hybrids, RowsThatForkAHeldTextShareWhatFollowsItToo) {
  Model model = load();
  const Prefix held = model.prefix({text});
  const std::vector<Token> shared = joined(question(1), random_tokens(93, 2));
  EXPECT_EQ(
      cost_of(model, {{joined(shared, {1, 3}), held, 300}, {joined(shared, {2, 3}), held, 300}}),
      300 % kInterval + shared.size() + 2 * 2);
}

TEST_F(Hybrids, APrefixHoldsItsOwnSnapshotsHoweverFullTheCacheIs) {
  Model roomy = load();
  const Prefix held = roomy.prefix({text});
  {
    const ForcedIsa isa("scalar");
    load().prefix({text}).save(folder / "text.kvf");
  }
  EXPECT_EQ(load_with_pages(22 + 3).load_prefix(folder / "text.kvf").nbytes(), held.nbytes());

  // The snapshots of other rows' forks are not the longer prefix's.
  const Prefix loaded = roomy.load_prefix(folder / "text.kvf");
  const std::size_t before = roomy.prefix({question(1), loaded}).nbytes();
  for (const std::size_t length : {100, 200, 400}) {
    roomy.generate({continuing({question(1), loaded, length}, 2)});
  }
  EXPECT_EQ(roomy.prefix({question(2), loaded}).nbytes(), before);
}

TEST_F(Hybrids, AChatGoesOnFromItsLastAnswer) {
  Model model = load();
  const Generation answer = model.generate({continuing({text}, 20)})[0];
  // The answer's last token was drawn but never run.
  EXPECT_EQ(cost_of(model, {{joined(joined(text, answer.tokens), question(1))}}), 1 + 7);
}

TEST_F(Hybrids, CandidatesEverywhereCostOneReplayOfTheText) {
  Model model = load();
  const Prefix held = model.prefix({text});
  std::vector<Candidate> candidates;
  candidates.reserve(text.size());
  for (std::ptrdiff_t position = 0; position < std::ssize(text); ++position) {
    candidates.push_back({position, {1, 2}});
  }
  model.branch({text}, candidates);
  EXPECT_LE(model.stats().computed_tokens, (1 + 1 + 2) * text.size());
}

TEST_F(Hybrids, SnapshotsCountInTheBudget) {
  constexpr std::size_t kPages = 22 + 3;  // Snapshots at 256, 512 and the end.
  EXPECT_THAT([&] { load_with_pages(kPages - 1).prefix({text}); },
              ThrowsMessage<OutOfMemory>(HasSubstr("Raise memory")));
  Model model = load_with_pages(kPages);
  {
    const Prefix held = model.prefix({text});
    EXPECT_EQ(model.stats().held_kv_bytes, model.info().memory_budget);
    EXPECT_THAT([&] { model.generate({continuing({question(1), held}, 2)}); },
                ThrowsMessage<OutOfMemory>(HasSubstr("Raise memory")));
  }
  expect_usable(model);

  // A row needs only the one state that it is at.
  Model least = load_with_pages(23 + 1);
  EXPECT_EQ(cost_of(least, {{joined(text, question(1))}}), text.size() + 7);
}

TEST_F(Hybrids, AFileFromAnotherFamilyOfBitsForksAlikeWhateverIsCached) {
  {
    const ForcedIsa isa("scalar");
    load().prefix({text}).save(folder / "text.kvf");
  }
  const auto fork_at = [&](std::initializer_list<std::size_t> lengths) {
    Model model = load();
    const Prefix loaded = model.load_prefix(folder / "text.kvf");
    Generation last;
    for (const std::size_t length : lengths) {
      last = model.generate({continuing({question(1), loaded, length}, 3)})[0];
    }
    return last.logprobs;
  };
  EXPECT_EQ(fork_at({200, 300, 500, 550, 600}), fork_at({600}));
}

TEST_F(Hybrids, WhatTheyCannotDoIsNamed) {
  Model model = load();
  const auto names_hybrids = ThrowsMessage<InputError>(HasSubstr("hybrid"));
  const std::vector<float> numbers(40 * model.info().hidden_size, 0.5F);
  const std::array<LayerKeysValues, 1> layers = {{{numbers, numbers}}};
  EXPECT_THAT([&] { model.import_prefix(layers, 80); }, names_hybrids);
  EXPECT_THAT([&] { keys_values_of(model.prefix({question(1)}), model.info()); }, names_hybrids);

  const Prefix vectors = model.prefix_from_embeddings(numbers);
  EXPECT_THAT([&] { model.generate({continuing({question(1), vectors, 20}, 2)}); },
              ThrowsMessage<PrefixError>(HasSubstr("whole prefix")));

  tiny = TinyFamily::gemma4();
  EXPECT_THAT([&] { load().prefix_from_embeddings(numbers); },
              ThrowsMessage<InputError>(HasSubstr("input vectors")));
}

TEST_F(Hybrids, ATableThatStaysOnDiskNoticesAChangedFile) {
  tiny = TinyFamily::gemma4();
  Model model = load();
  std::ranges::fill(tiny.tensors.at("model.embed_tokens_per_layer.weight").values, 1.0F);
  tiny.write(folder / "model");
  EXPECT_THAT([&] { model.prefix({text}); }, ThrowsMessage<ModelError>(HasSubstr("has changed")));
}

}  // namespace
}  // namespace kvfork::testing
