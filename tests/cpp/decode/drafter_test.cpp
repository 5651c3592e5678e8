#include "decode/drafter.h"

#include <gtest/gtest.h>

#include <vector>

namespace kvfork {
namespace {

using Tokens = std::vector<Token>;

TEST(Drafter, NeedsTwoTokensOfEvidence) {
  EXPECT_EQ(Drafter().guess(Tokens{}, 8), Tokens{});
  EXPECT_EQ(Drafter().guess(Tokens{1}, 8), Tokens{});
  EXPECT_EQ(Drafter().guess(Tokens{1, 2, 3, 9, 2}, 8), Tokens{});
}

TEST(Drafter, OffersMoreAfterALongerRun) {
  EXPECT_EQ(Drafter().guess(Tokens{1, 2, 3, 4, 5, 6, 7, 8, 9, 0, 2, 3}, 8), (Tokens{4, 5, 6, 7}));
  const Tokens longer = {1, 2, 3, 4, 5, 6, 7, 8, 9, 0, 1, 2, 3};
  EXPECT_EQ(Drafter().guess(longer, 8), (Tokens{4, 5, 6, 7, 8, 9}));
  EXPECT_EQ(Drafter().guess(longer, 2), (Tokens{4, 5}));
  EXPECT_EQ(Drafter().guess(longer, 0), Tokens{});
}

TEST(Drafter, PrefersTheLongestRunAndThenTheLatest) {
  EXPECT_EQ(Drafter().guess(Tokens{1, 2, 3, 7, 0, 2, 3, 8, 1, 2, 3}, 1), Tokens{7});
  EXPECT_EQ(Drafter().guess(Tokens{2, 3, 7, 0, 2, 3, 8, 1, 2, 3}, 1), Tokens{8});
}

TEST(Drafter, ContinuesAShortCycle) {
  EXPECT_EQ(Drafter().guess(Tokens{1, 2, 1, 2, 1}, 5), (Tokens{2, 1, 2, 1, 2}));
}

TEST(Drafter, NeverOffersAPositionThatIsNotAToken) {
  EXPECT_EQ(Drafter().guess(Tokens{1, 2, 3, -2, -2, 1, 2}, 8), Tokens{3});
}

TEST(Drafter, GrowsShyWithMissesAndRecoversWithAHit) {
  const Tokens tokens = {1, 2, 3, 4, 5, 6, 7, 8, 9, 0, 1, 2, 3};
  Drafter drafter;
  drafter.learn(0);
  drafter.learn(0);
  EXPECT_EQ(drafter.guess(tokens, 8), (Tokens{4, 5}));
  drafter.learn(0);
  drafter.learn(0);
  EXPECT_EQ(drafter.guess(tokens, 8), Tokens{});
  drafter.learn(1);
  EXPECT_EQ(drafter.guess(tokens, 8).size(), 6U);
}

}  // namespace
}  // namespace kvfork
