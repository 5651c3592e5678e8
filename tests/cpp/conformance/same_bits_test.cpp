// Any schedule must equal the simplest one: a row alone, on a cold engine with one thread.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <numeric>
#include <span>
#include <string>
#include <vector>

#include "conformance/harness/caller.h"
#include "conformance/harness/forest.h"
#include "conformance/harness/result_bits.h"
#include "conformance/harness/schedule.h"
#include "conformance/harness/target.h"
#include "kvfork/kvfork.h"
#include "sampler/scores.h"
#include "support/gguf_writer.h"
#include "support/tiny_families.h"

namespace kvfork::testing {
namespace {

struct Effort {
  Forest::Size forest;
  int schedules = 0;
};

Effort effort_for(const Target& target) {
  if (target.is_stand_in) return {{.rows = 12, .new_tokens = 50}, 2};
  if (target.isa == "scalar" || target.isa == "amxstandin")
    return {{.rows = 24, .new_tokens = 100}, 3};
  return {{.rows = 40, .new_tokens = 100}, 7};
}

class SameBits : public TargetTest {
 protected:
  using Folders = std::vector<std::filesystem::path>;

  Folders write(const std::vector<TinyModel>& models) {
    Folders all;
    for (const TinyModel& model : models) {
      model.write(all.emplace_back(models_ / std::to_string(++written_)));
    }
    return all;
  }
  Folders folders() {
    return write(
        {TinyModel::gpt2(), TinyModel::llama(), TinyModel::mistral(), TinyModel::gpt_neox()});
  }

  // Each target draws other forests. With --gtest_shuffle and --gtest_repeat, so does each
  // repetition.
  void expect_every_row_as_alone(const Folders& models, const Effort& effort,
                                 const Target& on = target()) {
    const std::string name = on.name();
    std::uint32_t seed = std::accumulate(name.begin(), name.end(), 0U) * 3;
    if (GTEST_FLAG_GET(shuffle)) seed += 10'000 * ::testing::UnitTest::GetInstance()->random_seed();

    std::uint64_t drafted = 0;
    std::uint64_t accepted = 0;
    for (const std::filesystem::path& folder : models) {
      SCOPED_TRACE(concat(folder.filename().string(), ", seed ", ++seed));
      Model plain(folder, on.options(1));
      ASSERT_TRUE(on.isa.empty() || plain.info().isa == on.isa);
      dice = Dice(seed);
      const Forest forest(dice, plain.info(), effort.forest);
      std::vector<Bits> expected(forest.rows.size());
      std::ranges::transform(forest.rows, expected.begin(),
                             [&](const Row& row) { return run_alone(plain, forest, row); });
      for (int round = 0; round < effort.schedules; ++round) {
        const Stats stats = Schedule(forest, expected, dice).run(folder, on, plain);
        drafted += stats.drafted_tokens;
        accepted += stats.accepted_tokens;
      }
    }
    EXPECT_GT(accepted, 0U);
    EXPECT_GT(drafted, accepted);
  }

 private:
  TempFolder models_;
  int written_ = 0;
};

TEST_P(SameBits, EveryRowEqualsThatRowAlone) {
  expect_every_row_as_alone(folders(), effort_for(target()));
}

TEST_P(SameBits, SoItDoesWithExpertsBorrowedKeysAndEachKindOfHybrid) {
  if (target().device != "cpu") GTEST_SKIP() << "Only the processor has these blocks.";
  Effort effort = effort_for(target());
  effort.schedules = effort.schedules / 2 + 1;
  expect_every_row_as_alone(write(TinyFamily::all()), effort);
}

TEST_P(SameBits, SoItDoesWithQuantisedWeights) {
  if (target().device != "cpu") GTEST_SKIP() << "Only the processor has these formats.";
  const TempFolder folder;
  write_file(folder / "model", GgufWriter::llama().bytes());
  expect_every_row_as_alone({folder / "model"}, {{.rows = 16, .new_tokens = 100}, 2},
                            target().for_quantised());
}

// The output runs across the end of a page that is also the end of a segment.
TEST_P(SameBits, ATokenIsAsLikelyGeneratedAsScoredOrTried) {
  constexpr std::size_t kOutput = 12;
  std::size_t length = 0;
  Folders models = folders();
  if (target().device == "cpu")
    std::ranges::copy(write(TinyFamily::all()), std::back_inserter(models));
  for (const std::filesystem::path& folder : models) {
    SCOPED_TRACE(folder.filename().string());
    length = length == 250 ? 507 : 250;
    Model model(folder, target().options());
    const std::vector<Token> prompt = random_tokens(length, 1);
    const Generation output = model.generate({{.prompt = {prompt},
                                               .max_new_tokens = kOutput,
                                               .ignore_eos = true,
                                               .sampling = {.temperature = 1, .seed = 1}}})[0];
    const Prompt whole = {joined(prompt, output.tokens)};
    const auto last = static_cast<std::ptrdiff_t>(length) - 1;
    std::vector<Candidate> candidates(kOutput + 1, {last, output.tokens});
    for (std::size_t i = 0; i < kOutput; ++i) {
      candidates[i] = {last + static_cast<std::ptrdiff_t>(i), {output.tokens[i]}};
    }

    // The last candidate's are those of all the others together.
    std::vector<float> logprobs = output.logprobs;
    logprobs.push_back(static_cast<float>(std::accumulate(logprobs.begin(), logprobs.end(), 0.0)));
    const std::size_t width = model.info().hidden_size;
    const std::vector<float> states = hidden_of(model.prefix(whole), model.info());
    Bits hidden = bits_of(std::span(states).last(kOutput * width));
    append(hidden, std::span(states).last(width));

    for (const bool is_cold : {false, true}) {
      if (is_cold) model.clear_cache();
      const Score score = model.score({{.prompt = whole, .first = length}})[0];
      EXPECT_EQ(score.cached_tokens, is_cold ? 0 : length + kOutput - 1);
      EXPECT_EQ(bits_of(score.logprobs), bits_of(output.logprobs));

      if (is_cold) model.clear_cache();
      const Branches branches = model.branch(whole, candidates);
      EXPECT_EQ(bits_of(branches.logprobs()), bits_of(logprobs));
      EXPECT_EQ(bits_of(branches.hidden()), hidden);
      std::array<float, 1> second{};
      branches.next_logprobs(std::array<std::size_t, 1>{0}, std::span(&output.tokens[1], 1),
                             second);
      EXPECT_EQ(bits_of(second), bits_of(std::span(&output.logprobs[1], 1)));
    }
  }
}

// Threads share the slices of a lone row's logits, but take whole rows of a batch.
TEST_P(SameBits, DrawsFromAVocabularyOfSeveralSlicesDependOnNeitherThreadsNorBatch) {
  constexpr std::size_t kVocabulary = 2 * kSliceWidth + 77;
  TinyModel wide = TinyModel::gpt2();
  wide.config["vocab_size"] = std::to_string(kVocabulary);
  auto& [shape, values] = wide.tensors["transformer.wte.weight"];
  shape.front() = kVocabulary;
  values = dice.floats(shape.front() * shape.back());
  const TempFolder folder;
  wide.write(folder / "wide");

  std::vector<GenerationRequest> requests;
  for (const Sampling& sampling : {Sampling{}, Sampling{.temperature = 2, .seed = 1},
                                   Sampling{.temperature = 2, .top_p = 0.9, .seed = 2},
                                   Sampling{.temperature = 2, .top_k = 600, .seed = 3}}) {
    requests.push_back({.prompt = {random_tokens(3, dice.seed())},
                        .max_new_tokens = 6,
                        .ignore_eos = true,
                        .top_logprobs = 2,
                        .sampling = sampling});
  }
  const auto run = [&](std::size_t threads, std::size_t batch) {
    Model model(folder / "wide", target().options(threads));
    Bits bits;
    for (auto first = requests.begin(); first != requests.end(); first += std::ptrdiff_t(batch)) {
      for (const Generation& row : model.generate({first, first + std::ptrdiff_t(batch)})) {
        append(bits, row);
      }
    }
    return bits;
  };
  const Bits expected = run(1, 1);
  EXPECT_EQ(run(3, 1), expected);
  EXPECT_EQ(run(3, 4), expected);
  EXPECT_EQ(run(16, 2), expected);
}

KVFORK_ON_EVERY_TARGET(SameBits);

}  // namespace
}  // namespace kvfork::testing
