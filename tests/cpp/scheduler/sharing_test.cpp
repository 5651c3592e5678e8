// One partition or call floods the scheduler, and another is still served. Only steps are counted.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include "scheduler/simulation.h"

namespace kvfork::testing {
namespace {

// Who floods, beside the partition 0 and the call 0 of the one who comes later.
struct Flooder {
  std::size_t partition;
  std::uint64_t calls;
};

class Sharing : public ::testing::TestWithParam<Flooder> {
 protected:
  static void flood(Simulation& sim, std::size_t count, std::size_t length, std::size_t growth) {
    for (std::size_t i = 0; i < count; ++i) {
      sim.add(Tokens(length, static_cast<Token>(1000 + i)), 1 + i % GetParam().calls, growth,
              GetParam().partition);
    }
  }

  static int steps_to_finish(Simulation& sim, const Sequence* sequence, const StepLimits& limits) {
    int steps = 0;
    for (; std::ranges::count(sim.finished, sequence) == 0 && steps < 1000; ++steps)
      sim.step(limits);
    return steps;
  }

  static std::size_t running_of_call_0(const Simulation& sim) {
    return std::ranges::count(sim.scheduler.running(), 0U, &Sequence::call);
  }
};

INSTANTIATE_TEST_SUITE_P(, Sharing,
                         ::testing::Values(Flooder{1, 1}, Flooder{1, 300}, Flooder{0, 1}));

TEST(Depths, TakeTurnsForWholeSteps) {
  Simulation sim(1000);
  sim.add({1}, /*call=*/0, /*growth=*/20);
  for (const std::size_t depth : {5, 2}) {
    sim.add(Tokens(2000, static_cast<Token>(100 + depth)), /*call=*/depth)->depth = depth;
  }
  for (const std::size_t depth :
       std::vector<std::size_t>{kEveryLayer, 2, kEveryLayer, 5, kEveryLayer, 2}) {
    const Plan plan = sim.step();
    ASSERT_EQ(plan.turns.size(), 1U);
    EXPECT_EQ(plan.depth, depth);
    EXPECT_EQ(plan.turns.front().sequence->depth, depth);
  }
}

TEST(Depths, ACandidateAfterAnImportWaitsForAStepOfFullDepth) {
  Simulation sim(1000);
  sim.add(Tokens(8, 1), /*call=*/1)->depth = 2;
  Sequence* imported = sim.add(Tokens(8, 2), /*call=*/2);
  imported->importable = 8;
  imported->probes = {{.anchor = 8, .rows = 1}};
  EXPECT_EQ(sim.step().depth, 2U);
  EXPECT_EQ(imported->lease.length(), 8U);
  EXPECT_EQ(imported->next_probe, 0U);
  EXPECT_EQ(sim.step().depth, kEveryLayer);
  EXPECT_EQ(imported->next_probe, 1U);
}

TEST(Depths, APrefixGoesThroughEveryLayerAndACancelledDepthHoldsNobodyUp) {
  Simulation sim(1000);
  Sequence* shallow = sim.add(Tokens(50, 1));
  shallow->prefix_length = 40;
  shallow->depth = 2;
  const Plan first = sim.step();
  EXPECT_EQ(first.depth, kEveryLayer);
  EXPECT_EQ(tokens_in(first), 40U);

  sim.add({2}, /*call=*/1, /*growth=*/5);
  EXPECT_EQ(sim.step().depth, 2U);
  Sequence* cancelled = sim.add(Tokens(50, 3), /*call=*/2);
  cancelled->depth = 1;
  EXPECT_EQ(sim.step().depth, kEveryLayer);
  sim.drop(*cancelled);
  EXPECT_EQ(tokens_in(sim.step()), 1U);
}

TEST_P(Sharing, FourTokensTakeAFewStepsAtAnyMomentOfAFlood) {
  // Some thirty generating sequences take a step's whole work.
  const StepLimits limits = worth(60'000);
  for (const int moment : {0, 5, 300, 1500}) {
    Simulation sim(20'000, {.row = 1000, .position = 1});
    flood(sim, 256, 1000, /*growth=*/1000);
    for (int step = 0; step < moment; ++step) sim.step(limits);
    const Sequence* late = sim.add(Tokens(8, 1), 0, /*growth=*/3);
    EXPECT_LE(steps_to_finish(sim, late, limits), 6) << "After " << moment << " steps";
  }
}

TEST_P(Sharing, APlaceAmongTheRunningSequencesIsMadeAtOnce) {
  Simulation sim(20'000);
  flood(sim, 300, 1, /*growth=*/500);
  for (int step = 0; step < 3; ++step) sim.step();
  ASSERT_EQ(sim.scheduler.running().size(), 256U);
  EXPECT_LE(steps_to_finish(sim, sim.add({1}, 0, /*growth=*/3), kRoomy), 5);
}

TEST_P(Sharing, PagesAreMadeFreeAtOnce) {
  Simulation sim(100);
  flood(sim, 256, 290, /*growth=*/500);
  for (int step = 0; step < 20; ++step) sim.step();
  ASSERT_LT(sim.tree.available_pages(), 30U);
  EXPECT_LE(steps_to_finish(sim, sim.add(Tokens(30 * kPageTokens, 1), 0, /*growth=*/3), kRoomy), 8);
}

TEST_P(Sharing, TwoFloodsSettleAtHalfOfTheRunningSequencesEach) {
  Simulation sim(20'000);
  flood(sim, 300, 1, /*growth=*/500);
  sim.step();
  for (Token token = 1; token <= 300; ++token) sim.add({token}, 0, /*growth=*/500);
  for (int step = 0; step < 2; ++step) sim.step();
  const Sequences settled = sim.scheduler.running();
  EXPECT_EQ(running_of_call_0(sim), 128U);
  for (int step = 0; step < 20; ++step) sim.step();
  EXPECT_EQ(sim.scheduler.running(), settled);
}

TEST_P(Sharing, ShortSequencesGetAsManyOfAStepsTokensAsLongOnes) {
  Simulation sim(20'000);
  flood(sim, 100, 1000, /*growth=*/0);
  for (Token token = 1; token <= 500; ++token) sim.add(Tokens(8, token));
  std::size_t of_short_ones = 0;
  std::size_t total = 0;
  for (int step = 0; step < 10; ++step) {
    for (const Turn& turn : sim.step().turns) {
      total += turn.tokens;
      if (turn.sequence->call == 0) of_short_ones += turn.tokens;
    }
  }
  EXPECT_EQ(total, 10 * kRoomy.max_rows);
  EXPECT_GT(of_short_ones, total * 45 / 100);
  EXPECT_LT(of_short_ones, total * 55 / 100);
}

TEST_P(Sharing, AFloodOfReadsSharesItsStepsLikeTokens) {
  Simulation sim(100, {.read = 1});
  for (std::uint64_t call = 1; call <= GetParam().calls; ++call) {
    sim.add({}, call, 0, GetParam().partition)->probes.assign(5000, {.reads = 1});
  }
  sim.step(worth(100));
  EXPECT_LE(steps_to_finish(sim, sim.add(Tokens(8, 1), 0, /*growth=*/3), worth(100)), 5);
}

TEST_P(Sharing, TheFloodStillEnds) {
  Simulation sim(60, {}, /*max_running=*/8);
  flood(sim, 20, 100, /*growth=*/100);
  const auto flood_finished = [&] {
    return std::ranges::count_if(sim.finished,
                                 [](const Sequence* sequence) { return sequence->call > 0; });
  };
  for (Token step = 1; flood_finished() < 20; ++step) {
    ASSERT_LT(step, 1000);
    sim.add(Tokens(40, -step), 0, /*growth=*/10);
    sim.step();
  }
}

TEST(SharedSteps, ReadsDoNotWaitBehindASequenceThatWaitsForPages) {
  for (const std::size_t partition : {0, 1}) {
    Simulation sim(10);
    sim.add(Tokens(100, 1), 0, /*growth=*/100);
    sim.step();
    const Sequence* large = sim.add(Tokens(280, 2), 1, 0, partition);
    sim.step();
    Sequence* reads = sim.add({}, 2);
    reads->probes.assign(6, {.reads = 1});
    sim.step();
    EXPECT_EQ(large->lease.length(), 0U);
    EXPECT_EQ(sim.finished, Sequences{reads});
  }
}

TEST(SharedSteps, APartitionsGeneratingSequencesTakeTurnsRatherThanLengthenAnothersSteps) {
  Simulation sim(1000);
  Sequences flood;
  for (Token token = 1; token <= 240; ++token) flood.push_back(sim.add({token}, token, 50, 1));
  sim.step();
  const StepLimits limits = worth(40);
  EXPECT_EQ(sim.step(limits).turns.size(), 240U);

  sim.add({1}, 0, /*growth=*/50);
  for (int step = 0; step < 6; ++step) EXPECT_EQ(sim.step(limits).turns.size(), 41U);
  for (const Sequence* sequence : flood) EXPECT_EQ(sequence->lease.length(), 3U);
}

}  // namespace
}  // namespace kvfork::testing
