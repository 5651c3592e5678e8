#include "scheduler/scheduler.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

#include "scheduler/simulation.h"

namespace kvfork::testing {
namespace {

TEST(Scheduler, CallsTakeTurns) {
  Simulation sim(100);
  const Sequences first = {sim.add({1}, 1), sim.add({2}, 1), sim.add({3}, 1)};
  const Sequences second = {sim.add({4}, 2), sim.add({5}, 2)};
  EXPECT_EQ(order_of(sim.step(rows(3))), (Sequences{first[0], second[0], first[1]}));
  EXPECT_EQ(order_of(sim.step(rows(3))), (Sequences{second[1], first[2]}));
  EXPECT_EQ(sim.step().starved, nullptr);
}

TEST(Scheduler, PlansSharedTokensOnce) {
  Simulation sim(100);
  for (Token last = 2; last < 12; ++last) {
    Sequence* sequence = sim.add({last});
    sequence->prefix = std::make_shared<const Tokens>(200, 1);
    sequence->prefix_length = 100;
  }
  const Plan plan = sim.step();
  EXPECT_EQ(tokens_in(plan), 110U);
  EXPECT_EQ(sim.finished.size(), 10U);
  EXPECT_EQ(plan.turns.back().position, 100U);
  EXPECT_TRUE(plan.turns.back().copy);
}

TEST(Scheduler, GeneratingSequencesGoBeforeALongText) {
  Simulation sim(100);
  Sequence* generating = sim.add({1}, 1, /*growth=*/10);
  sim.step();
  Sequence* text = sim.add(Tokens(1000, 2), 2);
  for (int step = 0; step < 3; ++step) {
    const Plan plan = sim.step(rows(50));
    EXPECT_EQ(order_of(plan), (Sequences{generating, text}));
    EXPECT_EQ(tokens_in(plan), 50U);
  }
}

TEST(Scheduler, StepsShrinkAsAttentionGrowsButKeepTheirLeastRows) {
  Simulation sim(1000, {.row = 100, .position = 1});
  sim.add(Tokens(5000, 1));
  const StepLimits limits = {.work = 30'000, .tile_rows = 12, .min_rows = 24, .max_rows = 528};
  std::vector<std::size_t> sizes;
  while (sim.finished.empty()) sizes.push_back(tokens_in(sim.step(limits)));
  sizes.pop_back();
  EXPECT_EQ(sizes.front(), 312U);
  EXPECT_EQ(sizes.back(), 24U);
  for (const std::size_t size : sizes) EXPECT_EQ(size % 12, 0U);
  EXPECT_TRUE(std::ranges::is_sorted(sizes, std::greater()));
}

TEST(Scheduler, StepsOfTokensAndOfReadsFillTilesOfAnyHeight) {
  for (const auto& [tile, rows_a_step] : {std::pair(6U, 102U), {12, 108}, {16, 112}, {32, 128}}) {
    Simulation sim(100, {.read = 1});
    Sequence* text = sim.add(Tokens(1000, 1));
    EXPECT_EQ(tokens_in(sim.step(worth(100, tile))), rows_a_step);
    sim.drop(*text);
    sim.add({})->probes.assign(1000, {.reads = 1});
    EXPECT_EQ(sim.step(worth(100, tile)).turns.at(0).reads, rows_a_step);
  }
}

TEST(Scheduler, ANarrowReadCostsItsLogitsAlone) {
  Simulation sim(100, {.read = 1000, .logit = 1});
  Sequence* sequence = sim.add({});
  sequence->probes.assign(1000, {.reads = 1});
  sequence->logits_per_read = 5;
  EXPECT_EQ(sim.step(worth(600)).turns.at(0).reads, 120U);
}

TEST(Scheduler, ASequenceOfNoTokensWaitsForNoPage) {
  Simulation sim(1);
  const Sequence* growing = sim.add({1}, 1, /*growth=*/100);
  sim.step();
  Sequence* reading = sim.add({}, 2);
  reading->probes = {{.reads = 1}};
  EXPECT_EQ(sim.step().turns.size(), 2U);
  EXPECT_EQ(sim.finished, Sequences{reading});
  EXPECT_EQ(growing->lease.length(), 2U);
}

TEST(Scheduler, ProbesWaitForTheirAnchorsAndForRoom) {
  Simulation sim(100);
  Sequence* sequence = sim.add(Tokens(12, 1));
  sequence->probes.assign(30, {.anchor = 12, .rows = 1});
  sequence->probes.front() = {.anchor = 5, .reads = 1};
  std::vector<std::size_t> probes;
  while (sim.finished.empty()) probes.push_back(sim.step(rows(10)).turns.at(0).probes);
  EXPECT_EQ(probes, (std::vector<std::size_t>{1, 8, 10, 10, 1}));
}

TEST(Scheduler, ImportsNeverBuildOnSlotsThatTheStepComputes) {
  Simulation sim(100);
  Sequence* computing = sim.add(Tokens(5, 1));
  Sequence* importing = sim.add(Tokens(50, 1));
  importing->importable = 40;
  EXPECT_EQ(order_of(sim.step()), Sequences{computing});

  const Turn import = sim.step().turns.at(0);
  EXPECT_TRUE(import.imports);
  EXPECT_EQ(import.tokens, 35U);
  const Turn rest = sim.step().turns.at(0);
  EXPECT_FALSE(rest.imports);
  EXPECT_EQ(rest.tokens, 10U);
}

TEST(Scheduler, RunsNoMoreSequencesThanItsLimit) {
  Simulation sim(100, {}, /*max_running=*/2);
  for (Token token = 0; token < 5; ++token) sim.add({token}, 0, /*growth=*/3);
  EXPECT_EQ(sim.step().turns.size(), 2U);
}

TEST(Scheduler, PreemptsTheYoungestWhileTheOldestAdvances) {
  Simulation sim(8);
  const Sequences all = {sim.add({1}, 0, 150), sim.add({2}, 0, 150), sim.add({3}, 0, 150)};
  std::vector<Sequences> running;
  while (sim.finished.empty()) {
    if (running.empty() || running.back() != sim.scheduler.running()) {
      running.push_back(sim.scheduler.running());
    }
    ASSERT_EQ(sim.step().turns.at(0).sequence, all[0]);
  }
  EXPECT_EQ(running, (std::vector<Sequences>{{}, all, {all[0], all[1]}, {all[0]}}));
  while (!sim.step().turns.empty()) {
  }
  EXPECT_EQ(sim.finished, all);
}

TEST(Scheduler, ALargeSequenceIsNotOvertakenForEver) {
  Simulation sim(4);
  sim.add({1}, 1, /*growth=*/5);
  Sequence* large = sim.add(Tokens(4 * kPageTokens, 2), 2);
  for (Token token = 3; token < 20; ++token) sim.add({token}, 1, /*growth=*/5);
  while (sim.finished.size() < 2) ASSERT_FALSE(sim.step().turns.empty());
  EXPECT_EQ(sim.finished[1], large);
}

TEST(Scheduler, ReportsASequenceThatCannotFitAlone) {
  Simulation sim(2);
  Sequence* too_long = sim.add(Tokens(2 * kPageTokens + 1, 1));
  Sequence* growing = sim.add(Tokens(2 * kPageTokens - 1, 2), 0, /*growth=*/5);
  EXPECT_EQ(sim.step().starved, too_long);
  sim.drop(*too_long);
  EXPECT_EQ(sim.step().starved, nullptr);
  EXPECT_EQ(sim.step().starved, nullptr);
  EXPECT_EQ(sim.step().starved, growing);
}

TEST(Scheduler, RollingBackPlansTheSameStepAgain) {
  Simulation sim(100);
  const Sequences all = {sim.add(Tokens(40, 1)), sim.add(Tokens(50, 1)), sim.add({2})};
  EXPECT_EQ(tokens_in(sim.scheduler.plan(kRoomy)), 51U);
  sim.scheduler.roll_back();
  EXPECT_EQ(sim.tree.used_pages(), 0U);
  const Plan again = sim.step();
  EXPECT_EQ(order_of(again), all);
  EXPECT_EQ(tokens_in(again), 51U);
}

TEST(Scheduler, EverySequenceThatFitsAloneEnds) {
  for (std::uint32_t seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    Simulation sim(5 + seed % 8);
    for (int steps = 0; sim.finished.size() < 30; ++steps) {
      ASSERT_LT(steps, 10'000) << "Seed " << seed;
      if (sim.sequences.size() < 30 && random() % 2 == 0) {
        Tokens tokens(1 + random() % 80, 1);
        tokens[random() % tokens.size()] = 2;
        const std::size_t importable = random() % 3 == 0 ? random() % tokens.size() : 0;
        const std::uint64_t call = random() % 5;
        sim.add(tokens, call, random() % 81, /*partition=*/call / 2)->importable = importable;
      }
      const StepLimits limits = rows(1 + random() % 60);
      if (random() % 20 == 0) {
        sim.scheduler.plan(limits);
        sim.scheduler.roll_back();
      }
      ASSERT_EQ(sim.step(limits).starved, nullptr) << "Seed " << seed;
    }
    EXPECT_EQ(sim.tree.leased_pages(), 0U);
  }
}

}  // namespace
}  // namespace kvfork::testing
