// Any schedule must equal the simplest one: a row alone, on a cold engine with one thread.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <future>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/arithmetic.h"
#include "base/page.h"
#include "conformance/harness/forest.h"
#include "conformance/harness/table.h"
#include "conformance/harness/target.h"
#include "kvfork/kvfork.h"
#include "support/tiny_model.h"

namespace kvfork::testing {
namespace {

using testing::bits_of;

void append(Bits& bits, std::span<const float> numbers) {
  for (const float number : numbers) bits.push_back(std::bit_cast<std::uint32_t>(number));
}

void append(Bits& bits, const std::vector<TokenLogprob>& top) {
  for (const auto& [token, logprob] : top) {
    bits.insert(bits.end(),
                {static_cast<std::uint32_t>(token), std::bit_cast<std::uint32_t>(logprob)});
  }
}

// Token by token, so that a cancelled row's bits are the start of the whole row's.
void append(Bits& bits, const Generation& part) {
  for (std::size_t i = 0; i < part.tokens.size(); ++i) {
    append(bits, std::vector<TokenLogprob>{{part.tokens[i], part.logprobs.at(i)}});
    if (!part.top_logprobs.empty()) append(bits, part.top_logprobs.at(i));
  }
  if (part.error) std::rethrow_exception(part.error);
  if (part.finish_reason && part.finish_reason != FinishReason::kCancelled) {
    bits.push_back(static_cast<std::uint32_t>(*part.finish_reason));
  }
}

Bits bits_of(const Score& score) {
  if (score.error) std::rethrow_exception(score.error);
  Bits bits = bits_of(score.logprobs);
  bits.insert(bits.end(), score.is_greedy.begin(), score.is_greedy.end());
  for (const auto& top : score.top_logprobs) append(bits, top);
  append(bits, score.log_masses);
  append(bits, score.entropies);
  return bits;
}

Bits bits_of(const Branches& branches) {
  Bits bits = bits_of(branches.logprobs());
  append(bits, branches.hidden());
  append(bits, branches.next_top(2));
  return bits;
}

std::optional<Prefix> compute(Model& model, const Stem& stem) {
  std::optional<Prefix> prefix;
  if (stem.form == Stem::Form::kInPrompt) return prefix;
  if (!stem.tokens.empty()) prefix = model.prefix({.tokens = stem.tokens});
  return stem.embeddings.empty() ? prefix : model.prefix_from_embeddings(stem.embeddings, prefix);
}

// Puts rows to a model on which their stems have been made.
struct Caller {
  Model* model = nullptr;
  const Forest* forest = nullptr;
  std::vector<std::optional<Prefix>> prefixes{forest->stems.size()};

  Prompt prompt(const Row& row) const {
    if (prefixes[row.stem]) return {row.tokens, prefixes[row.stem], row.stem_length};
    std::vector<Token> stem = forest->stems[row.stem].tokens;
    stem.resize(row.stem_length);
    return {.tokens = joined(stem, row.tokens)};
  }

  // How many of the prompt's tokens are the stem's.
  std::size_t lead(const Row& row) const { return prefixes[row.stem] ? 0 : row.stem_length; }

  GenerationRequest generation(const Row& row) const {
    GenerationRequest request = row.generation;
    request.prompt = prompt(row);
    return request;
  }

  ScoreRequest scoring(const Row& row) const {
    ScoreRequest request = row.scoring;
    request.prompt = prompt(row);
    request.first += lead(row);
    return request;
  }

  Bits branch(const Row& row) const {
    std::vector<Candidate> candidates = row.candidates;
    for (Candidate& candidate : candidates) candidate.position += std::ptrdiff_t(lead(row));
    return bits_of(model->branch(prompt(row), candidates));
  }

  Bits read_states(const Row& row) const {
    const Prefix prefix = model->prefix(prompt(row));
    Bits bits = bits_of(keys_values_of(prefix, model->info()));
    if (forest->stems[row.stem].form != Stem::Form::kImported) {
      append(bits, hidden_of(prefix, model->info()));
    }
    return bits;
  }
};

Bits run_alone(Model& model, const Forest& forest, const Row& row) {
  model.clear_cache();
  Caller caller = {&model, &forest};
  caller.prefixes[row.stem] = compute(model, forest.stems[row.stem]);
  if (row.job == Row::Job::kScore) return bits_of(model.score({caller.scoring(row)}).front());
  if (row.job == Row::Job::kBranch) return caller.branch(row);
  if (row.job == Row::Job::kReadStates) return caller.read_states(row);
  GenerationRequest request = caller.generation(row);
  request.draft = false;
  Bits bits;
  append(bits, model.generate({request}).front());
  return bits;
}

// One way to run a whole forest: an engine, and threads that call it in an order of their own.
class Schedule {
 public:
  Schedule(const Forest& forest, const std::vector<Bits>& expected, Dice& dice)
      : forest_(&forest), expected_(&expected), dice_(&dice) {}

  // `plain` makes the files and the keys that come from outside.
  Stats run(const std::filesystem::path& folder, const Target& target, Model& plain) {
    Dice& dice = *dice_;
    ModelOptions options = target.options(dice.between(1, 7));
    if (dice.one_in(3)) options.store = files_ / "store";
    if (!dice.one_in(4))
      options.memory = least_pages(options.store.has_value()) * page_bytes(plain);
    Model model(folder, options);
    Caller caller = {&model, forest_};
    for (std::size_t i = 0; i < forest_->stems.size(); ++i) {
      caller.prefixes[i] = bring(forest_->stems[i], model, plain);
    }
    const std::size_t held = model.stats().held_kv_bytes;

    std::vector<std::size_t> order(forest_->rows.size());
    std::iota(order.begin(), order.end(), 0);
    dice.shuffle(order);
    std::vector<std::future<void>> threads;
    for (std::span<const std::size_t> rest = order; !rest.empty();) {
      const auto own = rest.first(std::min(rest.size(), dice.between(3, order.size())));
      rest = rest.subspan(own.size());
      threads.push_back(std::async(std::launch::async, [&, own, seed = dice.between(0, 9999)] {
        call(caller, own, Dice(seed));
      }));
    }
    for (std::future<void>& thread : threads) thread.get();
    // These hold their pages, so under a tight budget they could not run side by side.
    for (const std::size_t row : having(Row::Job::kReadStates, order)) {
      expect(row, caller.read_states(forest_->rows[row]));
    }

    EXPECT_EQ(model.stats().held_kv_bytes, held);
    EXPECT_LE(model.stats().kv_bytes, model.info().memory_budget);
    EXPECT_EQ(model.take_warnings(), std::vector<std::string>());
    caller.prefixes.clear();
    model.clear_cache();
    EXPECT_EQ(model.stats().kv_bytes, 0U);
    return model.stats();
  }

 private:
  // Room for what is held, and for any one row beside it.
  std::size_t least_pages(bool has_store) const {
    const auto is_held = [&](const Stem& stem) {
      return stem.form == Stem::Form::kHeld ? !has_store : stem.form != Stem::Form::kInPrompt;
    };
    std::size_t held = 0;
    std::size_t own = 0;
    for (const Stem& stem : forest_->stems) {
      const std::size_t pages = ceil_div(stem.size, kPageTokens);
      held += is_held(stem) ? pages : 0;
      own = std::max(own, is_held(stem) ? 1 : pages + 1);
    }
    for (const Row& row : forest_->rows) {
      const std::size_t shared = is_held(forest_->stems[row.stem]) ? row.stem_length : 0;
      own = std::max(own, ceil_div(row.reach(), kPageTokens) - shared / kPageTokens);
    }
    return held + own;
  }

  std::optional<Prefix> bring(const Stem& stem, Model& model, Model& plain) const {
    if (stem.form == Stem::Form::kLoaded) {
      compute(plain, stem)->save(files_ / "stem.kvf");
      return model.load_prefix(files_ / "stem.kvf");
    }
    if (stem.form != Stem::Form::kImported) return compute(model, stem);
    const std::vector<float> states = keys_values_of(*compute(plain, stem), plain.info());
    std::vector<LayerKeysValues> layers;
    const std::size_t size = states.size() / plain.info().layers / 2;
    for (std::size_t first = 0; first < states.size(); first += 2 * size) {
      layers.push_back({{&states[first], size}, {&states[first + size], size}});
    }
    return model.import_prefix(layers, stem.size, stem.tokens);
  }

  std::vector<std::size_t> having(Row::Job job, std::span<const std::size_t> rows) const {
    std::vector<std::size_t> chosen;
    for (const std::size_t row : rows) {
      if (forest_->rows[row].job == job) chosen.push_back(row);
    }
    return chosen;
  }

  // Scores and branches while its stream runs, and then reads the stream.
  void call(const Caller& caller, std::span<const std::size_t> rows, Dice dice) const {
    const std::vector<std::size_t> generating = having(Row::Job::kGenerate, rows);
    std::vector<GenerationRequest> generations(generating.size());
    std::ranges::transform(generating, generations.begin(),
                           [&](std::size_t row) { return caller.generation(forest_->rows[row]); });
    GenerationStream stream = caller.model->start(generations);
    std::optional<std::size_t> cancelled;
    if (!generating.empty() && dice.one_in(2)) cancelled = dice.between(0, generating.size() - 1);
    if (dice.one_in(2)) caller.model->start(generations);  // Abandoned at once.

    const std::vector<std::size_t> scoring = having(Row::Job::kScore, rows);
    std::vector<ScoreRequest> requests(scoring.size());
    std::ranges::transform(scoring, requests.begin(),
                           [&](std::size_t row) { return caller.scoring(forest_->rows[row]); });
    const std::vector<Score> scores = caller.model->score(requests);
    for (std::size_t i = 0; i < scores.size(); ++i) expect(scoring[i], bits_of(scores[i]));
    if (cancelled) stream.cancel(*cancelled);
    if (dice.one_in(4)) caller.model->clear_cache();
    for (const std::size_t row : having(Row::Job::kBranch, rows)) {
      expect(row, caller.branch(forest_->rows[row]));
    }

    std::vector<Bits> outputs(generating.size());
    while (!stream.done()) {
      for (const Generation& part : stream.poll(std::chrono::seconds(1))) {
        append(outputs[part.row], part);
        if (!part.finish_reason) continue;
        const bool is_cut = part.row == cancelled && part.finish_reason == FinishReason::kCancelled;
        expect(generating[part.row], outputs[part.row], is_cut);
      }
    }
  }

  void expect(std::size_t row, const Bits& bits, bool is_cut = false) const {
    const Bits& expected = (*expected_)[row];
    const auto [ours, theirs] = std::ranges::mismatch(bits, expected);
    EXPECT_TRUE(ours == bits.end() && (is_cut || theirs == expected.end()))
        << "Row " << row << ", of job " << static_cast<int>(forest_->rows[row].job)
        << ", differs from number " << ours - bits.begin() << " of " << expected.size();
  }

  const Forest* forest_;
  const std::vector<Bits>* expected_;
  Dice* dice_;
  TempFolder files_;
};

struct Effort {
  Forest::Size forest;
  int schedules = 0;
};

Effort effort_for(const Target& target) {
  if (target.is_stand_in) return {{.rows = 12, .new_tokens = 50}, 2};
  if (target.isa == "scalar") return {{.rows = 24, .new_tokens = 100}, 3};
  return {{.rows = 40, .new_tokens = 100}, 7};
}

class SameBits : public TargetTest {
 protected:
  SameBits() {
    TinyModel::gpt2().write(models_ / "gpt2");
    TinyModel::llama().write(models_ / "llama");
    TinyModel::mistral().write(models_ / "mistral");
  }

  std::array<std::filesystem::path, 3> folders() const {
    return {models_ / "gpt2", models_ / "llama", models_ / "mistral"};
  }

 private:
  TempFolder models_;
};

// Each target draws other forests. With --gtest_shuffle and --gtest_repeat, so does each
// repetition.
TEST_P(SameBits, EveryRowEqualsThatRowAlone) {
  const std::string name = target().name();
  std::uint32_t seed = std::accumulate(name.begin(), name.end(), 0U) * 3;
  if (GTEST_FLAG_GET(shuffle)) seed += 10'000 * ::testing::UnitTest::GetInstance()->random_seed();

  const Effort effort = effort_for(target());
  std::uint64_t drafted = 0;
  std::uint64_t accepted = 0;
  for (const std::filesystem::path& folder : folders()) {
    SCOPED_TRACE(concat(folder.filename().string(), ", seed ", ++seed));
    Model plain(folder, target().options(1));
    ASSERT_TRUE(target().isa.empty() || plain.info().isa == target().isa);
    dice = Dice(seed);
    const Forest forest(dice, plain.info().hidden_size, effort.forest);
    std::vector<Bits> expected(forest.rows.size());
    std::ranges::transform(forest.rows, expected.begin(),
                           [&](const Row& row) { return run_alone(plain, forest, row); });
    for (int round = 0; round < effort.schedules; ++round) {
      const Stats stats = Schedule(forest, expected, dice).run(folder, target(), plain);
      drafted += stats.drafted_tokens;
      accepted += stats.accepted_tokens;
    }
  }
  EXPECT_GT(accepted, 0U);
  EXPECT_GT(drafted, accepted);
}

// The output runs across the end of a page that is also the end of a segment.
TEST_P(SameBits, ATokenIsAsLikelyGeneratedAsScoredOrTried) {
  constexpr std::size_t kOutput = 12;
  std::size_t length = 0;
  for (const std::filesystem::path& folder : folders()) {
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

KVFORK_ON_EVERY_TARGET(SameBits);

}  // namespace
}  // namespace kvfork::testing
