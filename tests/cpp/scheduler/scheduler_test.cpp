#include "scheduler/scheduler.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

#include "scheduler/simulation.h"

namespace kvfork::testing {
namespace {

TEST(Scheduler, CallsTakeTurns) {
  Desk desk(100);
  const Sequences first = {desk.add({1}, 1), desk.add({2}, 1), desk.add({3}, 1)};
  const Sequences second = {desk.add({4}, 2), desk.add({5}, 2)};
  EXPECT_EQ(order_of(desk.step(rows(3))), (Sequences{first[0], second[0], first[1]}));
  EXPECT_EQ(order_of(desk.step(rows(3))), (Sequences{second[1], first[2]}));
  EXPECT_EQ(desk.step().starved, nullptr);
}

TEST(Scheduler, PlansSharedTokensOnce) {
  Desk desk(100);
  for (Token last = 2; last < 12; ++last) {
    Sequence* sequence = desk.add({last});
    sequence->stem = std::make_shared<const Tokens>(200, 1);
    sequence->stem_length = 100;
  }
  const Plan plan = desk.step();
  EXPECT_EQ(tokens_in(plan), 110U);
  EXPECT_EQ(desk.finished.size(), 10U);
  EXPECT_EQ(plan.turns.back().position, 100U);
  EXPECT_TRUE(plan.turns.back().copy);
}

TEST(Scheduler, GeneratingRowsGoBeforeALongText) {
  Desk desk(100);
  Sequence* generating = desk.add({1}, 1, /*growth=*/10);
  desk.step();
  Sequence* text = desk.add(Tokens(1000, 2), 2);
  for (int step = 0; step < 3; ++step) {
    const Plan plan = desk.step(rows(50));
    EXPECT_EQ(order_of(plan), (Sequences{generating, text}));
    EXPECT_EQ(tokens_in(plan), 50U);
  }
}

TEST(Scheduler, StepsShrinkAsAttentionGrowsButKeepTheirLeastRows) {
  Desk desk(1000, {.row = 100, .position = 1});
  desk.add(Tokens(5000, 1));
  const StepLimits limits = {.work = 30'000, .min_rows = 24};
  std::vector<std::size_t> sizes;
  while (desk.finished.empty()) sizes.push_back(tokens_in(desk.step(limits)));
  sizes.pop_back();
  EXPECT_EQ(sizes.front(), 312U);
  EXPECT_EQ(sizes.back(), 24U);
  for (const std::size_t size : sizes) EXPECT_EQ(size % 12, 0U);
  EXPECT_TRUE(std::ranges::is_sorted(sizes, std::greater()));
}

TEST(Scheduler, ProbesWaitForTheirAnchorsAndForRoom) {
  Desk desk(100);
  Sequence* sequence = desk.add(Tokens(12, 1));
  sequence->probes.assign(30, {.anchor = 12, .rows = 1});
  sequence->probes.front() = {.anchor = 5, .reads = 1};
  std::vector<std::size_t> probes;
  while (desk.finished.empty()) probes.push_back(desk.step(rows(10)).turns.at(0).probes);
  EXPECT_EQ(probes, (std::vector<std::size_t>{1, 8, 10, 10, 1}));
}

TEST(Scheduler, ImportsNeverBuildOnSlotsThatTheStepComputes) {
  Desk desk(100);
  Sequence* computing = desk.add(Tokens(5, 1));
  Sequence* importing = desk.add(Tokens(50, 1));
  importing->importable = 40;
  EXPECT_EQ(order_of(desk.step()), Sequences{computing});

  const Turn import = desk.step().turns.at(0);
  EXPECT_TRUE(import.imports);
  EXPECT_EQ(import.tokens, 35U);
  const Turn rest = desk.step().turns.at(0);
  EXPECT_FALSE(rest.imports);
  EXPECT_EQ(rest.tokens, 10U);
}

TEST(Scheduler, RunsNoMoreRowsThanItsLimit) {
  Desk desk(100, {}, /*max_running=*/2);
  for (Token token = 0; token < 5; ++token) desk.add({token}, 0, /*growth=*/3);
  EXPECT_EQ(desk.step().turns.size(), 2U);
}

TEST(Scheduler, PreemptsTheYoungestWhileTheOldestAdvances) {
  Desk desk(8);
  const Sequences all = {desk.add({1}, 0, 150), desk.add({2}, 0, 150), desk.add({3}, 0, 150)};
  std::vector<Sequences> running;
  while (desk.finished.empty()) {
    if (running.empty() || running.back() != desk.scheduler.running()) {
      running.push_back(desk.scheduler.running());
    }
    ASSERT_EQ(desk.step().turns.at(0).sequence, all[0]);
  }
  EXPECT_EQ(running, (std::vector<Sequences>{{}, all, {all[0], all[1]}, {all[0]}}));
  while (!desk.step().turns.empty()) {
  }
  EXPECT_EQ(desk.finished, all);
}

TEST(Scheduler, ALargeRowIsNotOvertakenForEver) {
  Desk desk(4);
  desk.add({1}, 1, /*growth=*/5);
  Sequence* large = desk.add(Tokens(4 * kPageTokens, 2), 2);
  for (Token token = 3; token < 20; ++token) desk.add({token}, 1, /*growth=*/5);
  while (desk.finished.size() < 2) ASSERT_FALSE(desk.step().turns.empty());
  EXPECT_EQ(desk.finished[1], large);
}

TEST(Scheduler, ReportsARowThatCannotFitAlone) {
  Desk desk(2);
  Sequence* too_long = desk.add(Tokens(2 * kPageTokens + 1, 1));
  Sequence* growing = desk.add(Tokens(2 * kPageTokens - 1, 2), 0, /*growth=*/5);
  EXPECT_EQ(desk.step().starved, too_long);
  desk.drop(*too_long);
  EXPECT_EQ(desk.step().starved, nullptr);
  EXPECT_EQ(desk.step().starved, nullptr);
  EXPECT_EQ(desk.step().starved, growing);
}

TEST(Scheduler, RollingBackPlansTheSameStepAgain) {
  Desk desk(100);
  const Sequences all = {desk.add(Tokens(40, 1)), desk.add(Tokens(50, 1)), desk.add({2})};
  EXPECT_EQ(tokens_in(desk.scheduler.plan(kRoomy)), 51U);
  desk.scheduler.roll_back();
  EXPECT_EQ(desk.tree.used_pages(), 0U);
  const Plan again = desk.step();
  EXPECT_EQ(order_of(again), all);
  EXPECT_EQ(tokens_in(again), 51U);
}

TEST(Scheduler, EveryRowThatFitsAloneEnds) {
  for (std::uint32_t seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    Desk desk(5 + seed % 8);
    for (int steps = 0; desk.finished.size() < 30; ++steps) {
      ASSERT_LT(steps, 10'000) << "Seed " << seed;
      if (desk.sequences.size() < 30 && random() % 2 == 0) {
        Tokens tokens(1 + random() % 80, 1);
        tokens[random() % tokens.size()] = 2;
        const std::size_t importable = random() % 3 == 0 ? random() % tokens.size() : 0;
        const std::uint64_t call = random() % 5;
        desk.add(tokens, call, random() % 81, /*partition=*/call / 2)->importable = importable;
      }
      const StepLimits limits = rows(1 + random() % 60);
      if (random() % 20 == 0) {
        desk.scheduler.plan(limits);
        desk.scheduler.roll_back();
      }
      ASSERT_EQ(desk.step(limits).starved, nullptr) << "Seed " << seed;
    }
    EXPECT_EQ(desk.tree.leased_pages(), 0U);
  }
}

}  // namespace
}  // namespace kvfork::testing
