// One partition or call floods the scheduler, and another is still served. Only steps are counted.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>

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
  static void flood(Desk& desk, std::size_t rows, std::size_t length, std::size_t growth) {
    for (std::size_t row = 0; row < rows; ++row) {
      desk.add(Tokens(length, static_cast<Token>(1000 + row)), 1 + row % GetParam().calls, growth,
               GetParam().partition);
    }
  }

  static int steps_to_finish(Desk& desk, const Sequence* row, const StepLimits& limits) {
    int steps = 0;
    for (; std::ranges::count(desk.finished, row) == 0 && steps < 1000; ++steps) desk.step(limits);
    return steps;
  }

  static std::size_t running_of_call_0(const Desk& desk) {
    return std::ranges::count(desk.scheduler.running(), 0U, &Sequence::call);
  }
};

INSTANTIATE_TEST_SUITE_P(, Sharing,
                         ::testing::Values(Flooder{1, 1}, Flooder{1, 300}, Flooder{0, 1}));

TEST_P(Sharing, FourTokensTakeAFewStepsAtAnyMomentOfAFlood) {
  // Some thirty generating rows take a step's whole work.
  const StepLimits limits = {.work = 60'000};
  for (const int moment : {0, 5, 300, 1500}) {
    Desk desk(20'000, {.row = 1000, .position = 1});
    flood(desk, 256, 1000, /*growth=*/1000);
    for (int step = 0; step < moment; ++step) desk.step(limits);
    const Sequence* late = desk.add(Tokens(8, 1), 0, /*growth=*/3);
    EXPECT_LE(steps_to_finish(desk, late, limits), 6) << "After " << moment << " steps";
  }
}

TEST_P(Sharing, APlaceAmongTheRunningRowsIsMadeAtOnce) {
  Desk desk(20'000);
  flood(desk, 300, 1, /*growth=*/500);
  for (int step = 0; step < 3; ++step) desk.step();
  ASSERT_EQ(desk.scheduler.running().size(), 256U);
  EXPECT_LE(steps_to_finish(desk, desk.add({1}, 0, /*growth=*/3), kRoomy), 5);
}

TEST_P(Sharing, PagesAreMadeFreeAtOnce) {
  Desk desk(100);
  flood(desk, 256, 290, /*growth=*/500);
  for (int step = 0; step < 20; ++step) desk.step();
  ASSERT_LT(desk.tree.available_pages(), 30U);
  EXPECT_LE(steps_to_finish(desk, desk.add(Tokens(30 * kPageTokens, 1), 0, /*growth=*/3), kRoomy),
            8);
}

TEST_P(Sharing, TwoFloodsSettleAtHalfOfTheRunningRowsEach) {
  Desk desk(20'000);
  flood(desk, 300, 1, /*growth=*/500);
  desk.step();
  for (Token token = 1; token <= 300; ++token) desk.add({token}, 0, /*growth=*/500);
  for (int step = 0; step < 2; ++step) desk.step();
  const Sequences settled = desk.scheduler.running();
  EXPECT_EQ(running_of_call_0(desk), 128U);
  for (int step = 0; step < 20; ++step) desk.step();
  EXPECT_EQ(desk.scheduler.running(), settled);
}

TEST_P(Sharing, ShortRowsGetAsManyOfAStepsTokensAsLongOnes) {
  Desk desk(20'000);
  flood(desk, 100, 1000, /*growth=*/0);
  for (Token token = 1; token <= 500; ++token) desk.add(Tokens(8, token));
  std::size_t of_short_rows = 0;
  std::size_t total = 0;
  for (int step = 0; step < 10; ++step) {
    for (const Turn& turn : desk.step().turns) {
      total += turn.tokens;
      if (turn.sequence->call == 0) of_short_rows += turn.tokens;
    }
  }
  EXPECT_EQ(total, 10 * kRoomy.max_rows);
  EXPECT_GT(of_short_rows, total * 45 / 100);
  EXPECT_LT(of_short_rows, total * 55 / 100);
}

TEST_P(Sharing, TheFloodStillEnds) {
  Desk desk(60, {}, /*max_running=*/8);
  flood(desk, 20, 100, /*growth=*/100);
  const auto flood_rows_finished = [&] {
    return std::ranges::count_if(desk.finished, [](const Sequence* row) { return row->call > 0; });
  };
  for (Token step = 1; flood_rows_finished() < 20; ++step) {
    ASSERT_LT(step, 1000);
    desk.add(Tokens(40, -step), 0, /*growth=*/10);
    desk.step();
  }
}

TEST(SharedSteps, APartitionsGeneratingRowsTakeTurnsRatherThanLengthenAnothersSteps) {
  Desk desk(1000);
  Sequences flood;
  for (Token token = 1; token <= 240; ++token) flood.push_back(desk.add({token}, token, 50, 1));
  desk.step();
  const StepLimits limits = {.work = 40};
  EXPECT_EQ(desk.step(limits).turns.size(), 240U);

  desk.add({1}, 0, /*growth=*/50);
  for (int step = 0; step < 6; ++step) EXPECT_EQ(desk.step(limits).turns.size(), 41U);
  for (const Sequence* row : flood) EXPECT_EQ(row->lease.length(), 3U);
}

}  // namespace
}  // namespace kvfork::testing
