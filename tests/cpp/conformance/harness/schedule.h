// Runs a whole forest in a random way, and compares each row with what it gave alone.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <filesystem>
#include <future>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/arithmetic.h"
#include "base/page.h"
#include "conformance/harness/caller.h"
#include "conformance/harness/forest.h"
#include "conformance/harness/result_bits.h"
#include "conformance/harness/target.h"
#include "kvfork/kvfork.h"
#include "support/dice.h"
#include "support/temp_folder.h"
#include "support/tiny_model.h"

namespace kvfork::testing {

// An engine, and threads that call it in an order of their own.
class Schedule {
 public:
  Schedule(const Forest& forest, const std::vector<Bits>& expected, Dice& dice)
      : forest_(&forest), expected_(&expected), dice_(&dice) {}

  // `plain` makes the files and the keys that come from outside.
  Stats run(const std::filesystem::path& folder, const Target& target, Model& plain) {
    Dice& dice = *dice_;
    ModelOptions options = target.options(dice.between(1, 7));
    if (dice.one_in(3)) options.store = files_ / "store";
    if (!dice.one_in(4)) options.memory = least_bytes(options.store.has_value(), plain);
    Model model(folder, options);
    Caller caller = {&model, forest_};
    for (std::size_t i = 0; i < forest_->roots.size(); ++i) {
      caller.prefixes[i] = bring(forest_->roots[i], model, plain);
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
  std::size_t least_bytes(bool has_store, Model& plain) const {
    const std::size_t page = page_bytes(plain);
    const ModelInfo& info = plain.info();
    const auto snapshots = [&](std::size_t length) {
      return forest_->is_hybrid
                 ? ceil_div(length, info.snapshot_interval) * info.snapshot_bytes / page
                 : 0;
    };
    const auto is_held = [&](const Root& root) {
      return root.form == Root::Form::kHeld ? !has_store : root.form != Root::Form::kInPrompt;
    };
    std::size_t held = 0;
    std::size_t own = 0;
    for (const Root& root : forest_->roots) {
      const std::size_t pages = ceil_div(root.size, kPageTokens) + snapshots(root.size);
      held += is_held(root) ? pages : 0;
      own = std::max(own, (is_held(root) ? 1 : pages + 1) + snapshots(1));
    }
    for (const Row& row : forest_->rows) {
      const std::size_t shared = is_held(forest_->roots[row.root]) ? row.root_length : 0;
      const std::size_t states = snapshots(row.job == Row::Job::kReadStates ? row.reach() : 1);
      own = std::max(own, ceil_div(row.reach(), kPageTokens) - shared / kPageTokens + states);
    }
    return (held + own) * page;
  }

  std::optional<Prefix> bring(const Root& root, Model& model, Model& plain) const {
    if (root.form == Root::Form::kLoaded) {
      compute(plain, root)->save(files_ / "root.kvf");
      return model.load_prefix(files_ / "root.kvf");
    }
    if (root.form != Root::Form::kImported) return compute(model, root);
    const std::vector<float> states = keys_values_of(*compute(plain, root), plain.info());
    std::vector<LayerKeysValues> layers;
    const std::size_t size = states.size() / plain.info().layers / 2;
    for (std::size_t first = 0; first < states.size(); first += 2 * size) {
      layers.push_back({{&states[first], size}, {&states[first + size], size}});
    }
    return model.import_prefix(layers, root.size, root.tokens);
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
    for (const std::size_t row : having(Row::Job::kHidden, rows)) {
      expect(row, caller.hidden(forest_->rows[row]));
    }
    for (const std::size_t row : having(Row::Job::kBeams, rows)) {
      expect(row, caller.beams(forest_->rows[row]));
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

}  // namespace kvfork::testing
