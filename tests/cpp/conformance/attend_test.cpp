// attend(), on forests of every form. AttentionRig::step() holds each one to the reference.
#include <gmock/gmock.h>

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>
#include <vector>

#include "base/text.h"
#include "conformance/harness/attention_rig.h"

namespace kvfork::testing {
namespace {

using Sequence = AttentionRig::Sequence;
using Tokens = AttentionRig::Tokens;

Tokens part_of(const Tokens& tokens, std::size_t first, std::size_t count) {
  return {&tokens[first], &tokens[first] + count};
}

class Attend : public TargetTest {
 protected:
  // A prompt across a page's end, a row that generates, and a transient row.
  void expect_mixed_step(const AttentionShape& shape, std::size_t prompt) {
    SCOPED_TRACE(concat(shape.heads, " heads of ", shape.head_dim, " on ", shape.kv_heads));
    AttentionRig forest(target(), shape, dice);
    forest.extend(forest.start(34 - prompt), prompt);
    Sequence& old = forest.start(45);
    forest.extend(old, 1);
    forest.branch(old, 40, 2);
    forest.step();
  }
};

TEST_P(Attend, HeadsOfEveryWidth) {
  for (const std::size_t width : {2, 6, 8, 10, 16, 18, 34, 64, 66, 80, 96, 128, 130, 254, 256}) {
    expect_mixed_step({.heads = 2, .kv_heads = 1, .head_dim = width}, 9);
  }
}

// A card takes their values a slice at a time.
TEST_P(Attend, HeadsWiderThanMost) {
  for (const std::size_t width : {kCommonHeadDim + 2, kMaxHeadDim}) {
    expect_mixed_step({.heads = 6, .kv_heads = 2, .head_dim = width}, 12);
  }
}

TEST_P(Attend, GroupsOfEverySize) {
  for (const auto& [group, kv_heads] :
       {std::pair{1, 1}, {1, 5}, {3, 2}, {4, 3}, {7, 2}, {16, 1}, {17, 1}, {71, 1}}) {
    expect_mixed_step(
        {static_cast<std::size_t>(group * kv_heads), static_cast<std::size_t>(kv_heads), 12},
        group < 10 ? 34 : 5);
  }
}

TEST_P(Attend, WithAndWithoutRopeAndHeadNorms) {
  for (const std::size_t width : {10, 72}) {
    for (const bool rope : {false, true}) {
      for (const bool norms : {false, true}) {
        expect_mixed_step({.head_dim = width, .rope = rope, .head_norms = norms}, 7);
      }
    }
  }
}

TEST_P(Attend, RopeOnPartOfEachHead) {
  for (const bool norms : {false, true}) {
    expect_mixed_step({.head_dim = 64, .head_norms = norms, .unrotated = 48}, 7);
    expect_mixed_step({.head_dim = 22, .head_norms = norms, .unrotated = 4}, 7);
  }
}

TEST_P(Attend, ContextsAcrossPagesAndSegments) {
  AttentionRig forest(target(), {}, dice);
  Sequence& text = forest.start(1020);
  for (const std::size_t end : {32, 256, 512, 768}) forest.extend(forest.fork(text, end - 3), 6);
  forest.extend(text, 9);
  forest.step();
  for (const std::size_t length : {31, 32, 255, 256, 511, 512, 1023, 1024}) {
    forest.extend(forest.fork(text, length), 1);
    forest.step();
  }
}

TEST_P(Attend, ALongPromptInOneStep) {
  AttentionRig forest(target(), {.heads = 2, .kv_heads = 1, .head_dim = 8}, dice);
  forest.extend(forest.start(), 530);
  forest.step();
}

// Their partial results outgrow a GPU's scratch memory, which follows the card's size.
TEST_P(Attend, MoreQueriesThanAreTakenAtOnce) {
  AttentionRig forest(target(), {40, 1, kCommonHeadDim, false, false, {2}}, dice);
  const Sequence& text = forest.start(31);
  for (int round = 0; round < (target().is_card() ? 80 : 1); ++round) {
    for (const std::size_t count : {20, 1, 30, 2}) forest.branch(text, 31, count);
  }
  forest.extend(forest.fork(text, 30), 3);
  forest.step();
}

TEST_P(Attend, WindowsThatDifferByLayer) {
  const std::vector<std::size_t> windows = {1, 0, 5, 32, 77, 256, 300};
  for (std::size_t layer = 0; layer < windows.size(); ++layer) {
    SCOPED_TRACE(concat("window ", windows[layer]));
    // Its neighbours' windows must not leak into its own.
    const std::vector<std::size_t> three = {windows[(layer + 1) % windows.size()], windows[layer],
                                            windows[(layer + 2) % windows.size()]};
    AttentionRig forest(
        target(), {.heads = 2, .kv_heads = 1, .head_dim = 8, .windows = three, .watched_layer = 1},
        dice);
    Sequence& text = forest.start(585);
    forest.extend(forest.start(), 8);
    forest.extend(forest.fork(text, 250), 10);
    forest.extend(text, 6);  // The window of 77 leaves the second segment.
    for (const std::size_t position : {76, 511, 555, 590}) forest.branch(text, position, 1);
    forest.branch(text, 540, 36);
    forest.step();
  }
}

TEST_P(Attend, RowsThatSharePrefixesOfManyLengths) {
  AttentionRig forest(target(), {.heads = 3, .kv_heads = 1}, dice);
  Sequence& document = forest.start(290);
  std::vector<Sequence*> rows = {&document, &forest.start(40)};
  for (const std::size_t shared : {290, 290, 290, 288, 288, 270, 256, 255, 100, 64, 33, 7}) {
    rows.push_back(&forest.fork(document, shared));
  }
  for (const std::size_t most : {9, 1}) {
    dice.shuffle(rows);
    for (Sequence* row : rows) forest.extend(*row, dice.between(1, most));
    forest.step();
  }
}

TEST_P(Attend, TransientChunksLeaveThePagesAlone) {
  AttentionRig forest(target(), {.head_norms = true}, dice);
  Sequence& text = forest.start(250);
  forest.extend(text, 20);  // Some branch from slots that this step fills.
  for (const std::size_t position : {1, 31, 32, 33, 33, 33, 224, 255, 256, 257, 269, 270}) {
    forest.branch(text, position, 1);
  }
  for (const auto& [position, count] :
       {std::pair{1, 2}, {30, 2}, {30, 3}, {32, 32}, {32, 33}, {45, 70}, {250, 9}, {270, 19}}) {
    forest.branch(text, position, count);
  }
  forest.step();
}

TEST_P(Attend, TheLongestTransientChunkAndVeryManyShortOnes) {
  AttentionRig forest(target(), {.heads = 1, .kv_heads = 1, .head_dim = 8}, dice);
  const Sequence& text = forest.start(64);
  forest.branch(text, 17, kMaxCandidateTokens);
  forest.step();
  for (std::size_t i = 0; i < 200; ++i) forest.branch(text, 1 + i * 64 / 200, 1);
  forest.step();
}

TEST_P(Attend, CopiesOfPagesThatTheSameStepFills) {
  AttentionRig forest(target(), {.windows = {0, 0}, .watched_layer = 1}, dice);
  Sequence& first = forest.start(35);
  forest.extend(first, 10);
  // Each parts from the one before, within the page that that one has just copied.
  Sequence* last = &first;
  for (const std::size_t length : {40, 44, 47, 41, 34}) {
    last = &forest.fork(*last, length);
    forest.extend(*last, 6);
    forest.branch(*last, length + 3, 2);
  }
  forest.extend(forest.fork(first, 45), 30);
  forest.step();

  // The source's own chunk may as well come after the copy.
  forest.extend(forest.fork(first, 45), 2);
  forest.extend(first, 2);
  forest.extend(*last, 1);
  forest.step();
}

TEST_P(Attend, RandomForests) {
  for (int round = 0; round < 25; ++round) {
    SCOPED_TRACE(concat("round ", round));
    const std::size_t window = dice.one_in(3) ? dice.between(1, 70) : 0;
    AttentionRig forest(target(), {dice.between(1, 7), 1, 4, true, false, {window}}, dice);
    std::vector<Sequence*> sequences = {
        &forest.start(dice.one_in(4) ? dice.between(470, 515) : dice.between(0, 40))};
    forest.extend(*sequences.front(), dice.between(1, 70));
    for (int chunk = 0; chunk < 7; ++chunk) {
      // Near the end, where this step is still writing, and often between two pages.
      const Sequence& from = *sequences[dice.between(0, sequences.size() - 1)];
      const std::size_t end = from.positions.size();
      std::size_t length = end - dice.between(0, std::min<std::size_t>(end - 1, 40));
      if (length > kPageTokens && dice.one_in(2)) length -= length % kPageTokens;
      const std::size_t count = dice.between(1, dice.one_in(3) ? 40 : 3);
      if (dice.one_in(3)) {
        forest.branch(from, length, count);
      } else {
        forest.extend(*sequences.emplace_back(&forest.fork(from, length)), count);
      }
    }
    forest.step();
  }
}

// A score against such a key overflows, and zero times such a value must still be zero.
TEST_P(Attend, WhatOtherRowsLeftInAPageWeighsNothing) {
  AttentionRig forest(target(), {.windows = {20}}, dice);
  for (PageId page = 0; page < Rig::kPages; ++page) {
    forest.rig().import_states(forest.rig().random_states(dice, kPageTokens, 1.5e38F), page, 0);
  }
  Sequence& text = forest.start(37);
  forest.extend(forest.start(), 3);
  forest.extend(text, 2);
  forest.extend(forest.fork(text, 38), 1);
  forest.branch(text, 39, 1);
  forest.branch(text, 30, 5);
  forest.step();
}

// The rows before it, and those whose window has left it, share its page and its tile. The three
// that see it have zero queries.
TEST_P(Attend, AVastKeyOutOfSightWeighsNothing) {
  const AttentionShape shape = {.rope = false, .windows = {3}};
  AttentionRig forest(target(), shape, dice);
  Tokens tokens = forest.tokens(12);
  const std::size_t queries = shape.heads * shape.head_dim;
  std::fill_n(&tokens[5][0][queries], shape.kv_heads * shape.head_dim, 1e38F);
  for (const std::size_t row : {5, 6, 7}) {
    std::fill_n(tokens[row][0].begin(), queries, 0);
  }
  Sequence& text = forest.start(2);
  forest.extend(text, tokens);
  forest.branch(text, 2, tokens);
  forest.branch(text, 7, 1);
  forest.step();
}

TEST_P(Attend, DiscardedPagesServeAgain) {
  AttentionRig forest(target(), {}, dice);
  std::vector<PageId> pages(Rig::kPages);
  std::iota(pages.begin(), pages.end(), 0);
  for (int round = 0; round < 2; ++round) {
    forest.extend(forest.start(), 35);
    forest.extend(forest.start(3), 1);
    forest.step();
    forest.rig()->discard_pages(pages);
  }
}

TEST_P(Attend, ANumberOutOfRangeFailsItsOwnChunkAndIsNotStored) {
  using Limits = std::numeric_limits<float>;
  const AttentionShape shape = {.rope = false};
  const std::size_t key = shape.heads * shape.head_dim + 19;
  const std::size_t value = shape.qkv_width() - 1;
  // The largest float is finite, but would be rounded to an infinity in bfloat16.
  for (const auto& [at, fault] : {std::pair<std::size_t, float>{5, Limits::quiet_NaN()},
                                  {key, Limits::quiet_NaN()},
                                  {key, -Limits::infinity()},
                                  {key, Limits::max()},
                                  {value, Limits::quiet_NaN()},
                                  {value, Limits::infinity()},
                                  {value, -Limits::max()}}) {
    SCOPED_TRACE(concat(fault, " at ", at));
    AttentionRig forest(target(), shape, dice);
    Tokens spoilt = forest.tokens(4);
    spoilt[2][0][at] = fault;
    Sequence& text = forest.start(40);
    forest.extend(forest.fork(text, 38), 2);
    forest.extend(text, spoilt);
    forest.branch(text, 40, 4);
    forest.branch(text, 39, spoilt);
    forest.branch(text, 39, 1);
    forest.extend(forest.fork(text, 40), 1);
    EXPECT_THAT(forest.failing_step(), ::testing::ElementsAre(1, 3));

    // The spoilt slot is now just past the end of both.
    forest.extend(text, 2);
    forest.branch(text, 41, 1);
    forest.step();
  }
}

TEST_P(Attend, ARowHasTheSameBitsHoweverItsSequenceIsCut) {
  for (const AttentionShape& shape :
       {AttentionShape{3, 1, 20, true, true, {0}}, AttentionShape{2, 2, 64, true, false, {270}}}) {
    constexpr std::size_t kRoot = 490;
    constexpr std::size_t kCount = 40;
    AttentionRig forest(target(), shape, dice);
    const Sequence& root = forest.start(kRoot);
    const Tokens tokens = forest.tokens(kCount);
    Sequence& whole = forest.fork(root, kRoot);
    forest.extend(whole, tokens);
    const std::vector<AttentionRig::RowBits> expected = forest.step();
    const auto expect_same = [&](std::size_t first, std::size_t count) {
      const std::vector<AttentionRig::RowBits> bits = forest.step();
      for (std::size_t i = 0; i < count; ++i) {
        const auto& [hidden, logits] = bits[bits.size() - count + i];
        EXPECT_EQ(logits, expected[first + i].logits) << "at " << first + i;
        EXPECT_TRUE(hidden.empty() || hidden == expected[first + i].hidden) << "at " << first + i;
      }
    };

    Sequence& pieces = forest.fork(root, kRoot);
    for (const auto& [first, count] : {std::pair{0, 1}, {1, 20}, {21, 1}, {22, 1}, {23, 17}}) {
      // Sometimes alone, and sometimes after rows that share some of its pages.
      for (std::size_t others = dice.between(0, 2); others > 0; --others) {
        forest.extend(forest.fork(root, dice.between(200, kRoot)), dice.between(1, 3));
      }
      forest.extend(pieces, part_of(tokens, first, count));
      expect_same(first, count);
    }
    for (const auto& [first, count] : {std::pair{0, 40}, {7, 1}, {19, 5}, {22, 1}, {39, 1}}) {
      forest.branch(whole, kRoot + first, 1);
      forest.branch(whole, kRoot + first, part_of(tokens, first, count));
      expect_same(first, count);
    }
  }
}

KVFORK_ON_EVERY_TARGET(Attend);

}  // namespace
}  // namespace kvfork::testing
