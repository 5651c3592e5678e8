#include "cache/prefix_tree.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <random>
#include <set>
#include <vector>

#include "base/arithmetic.h"

namespace kvfork {
namespace {

using Tokens = std::vector<Token>;

Tokens run_of(Token token, std::size_t count, Tokens before = {}) {
  before.insert(before.end(), count, token);
  return before;
}

Lease store(PrefixTree& tree, const Tokens& tokens, std::uint64_t call = 0) {
  Lease lease;
  tree.follow(lease, tokens, call);
  tree.claim(lease, tokens, tokens.size() - lease.length(), call);
  tree.commit();
  return lease;
}

std::size_t cached(PrefixTree& tree, const Tokens& tokens) {
  Lease lease;
  tree.follow(lease, tokens);
  return lease.length();
}

TEST(PrefixTree, OneSequenceGoesOnInPlaceAndTheNextInACopy) {
  PrefixTree tree(8);
  const Tokens shared_start = run_of(1, kPageTokens + 5);
  const Lease held = store(tree, shared_start);
  const Lease first = store(tree, run_of(2, 3, shared_start));
  EXPECT_EQ(first.pages()[1], held.pages()[1]);

  const Tokens other = run_of(3, 3, shared_start);
  Lease second;
  tree.follow(second, other);
  const PrefixTree::Claim claim = tree.claim(second, other, 3);
  ASSERT_TRUE(claim.copy);
  EXPECT_EQ(claim.copy->from, held.pages()[1]);
  EXPECT_EQ(claim.copy->to, second.pages()[1]);
  EXPECT_EQ(second.pages()[0], held.pages()[0]);
  EXPECT_EQ(tree.used_pages(), 3U);
  tree.commit();
}

TEST(PrefixTree, EvictsTheLeastRecentlyUsedLeafFirst) {
  PrefixTree tree(4);
  const Tokens older = run_of(1, 2 * kPageTokens);
  const Tokens newer = run_of(2, 2 * kPageTokens);
  store(tree, newer);
  store(tree, older);
  store(tree, newer);
  store(tree, {3});
  EXPECT_EQ(cached(tree, older), kPageTokens);
  EXPECT_EQ(cached(tree, newer), 2 * kPageTokens);
}

TEST(PrefixTree, WithNoPageLeftOverwritesOnlySlotsThatNoLeaseCovers) {
  PrefixTree tree(1);
  const Lease held = store(tree, {1, 2});
  store(tree, {1, 2, 3});
  EXPECT_EQ(store(tree, {1, 9}).length(), 1U);
  EXPECT_EQ(store(tree, {1, 2, 4}).length(), 3U);
  EXPECT_EQ(cached(tree, {1, 2, 3}), 2U);
}

TEST(PrefixTree, RetreatKeepsWhatAnotherLeaseNeeds) {
  PrefixTree tree(4);
  const Tokens tokens = run_of(1, 2 * kPageTokens + 5);
  Lease lease = store(tree, tokens);
  const Lease other = store(tree, run_of(1, kPageTokens + 3));
  tree.retreat(lease, 4);
  EXPECT_EQ(lease.length(), 4U);
  EXPECT_EQ(cached(tree, tokens), kPageTokens + 3);
  EXPECT_EQ(tree.used_pages(), 2U);
}

TEST(PrefixTree, ChangingBranchLeavesNoPageBehind) {
  PrefixTree tree(4);
  const Lease kept = store(tree, {1, 2, 3, 4});
  Lease beam = store(tree, {1, 2, 5});
  tree.retreat(beam, 2);
  tree.follow(beam, Tokens{1, 2, 3, 4});
  EXPECT_EQ(beam.pages()[0], kept.pages()[0]);
  EXPECT_EQ(tree.used_pages(), 1U);
}

TEST(PrefixTree, ChangingBranchKeepsAPageThatIsLeasedOrHasTokensOfItsOwn) {
  for (const bool is_leased : {true, false}) {
    PrefixTree tree(4);
    Lease other = store(tree, {1, 2, 5});
    Lease beam = store(tree, {1, 2});
    const Lease sibling = store(tree, {1, 2, 3, 4});
    is_leased ? tree.retreat(other, 2) : other.reset();
    tree.follow(beam, Tokens{1, 2, 3, 4});
    EXPECT_EQ(beam.pages()[0], sibling.pages()[0]);
    EXPECT_EQ(tree.used_pages(), 2U);
  }
}

TEST(PrefixTree, ChangingBranchKeepsAPageThatIsReused) {
  PrefixTree tree(4);
  Lease beam = store(tree, {1, 2, 5}, 1);
  store(tree, {1, 2, 5}, 2);
  const Lease sibling = store(tree, {1, 2, 3, 4}, 1);
  tree.retreat(beam, 2);
  tree.follow(beam, Tokens{1, 2, 3, 4});
  EXPECT_EQ(tree.used_pages(), 2U);
}

TEST(PrefixTree, TrimmingKeepsWhatIsLeasedOrReusedAndTheNewestOfTheRest) {
  PrefixTree tree(100);
  const Tokens reused = run_of(1, kPageTokens + 5);
  store(tree, reused, 1);
  store(tree, reused, 2);
  const Lease held = store(tree, run_of(2, kPageTokens), 3);
  for (Token token = 3; token < 10; ++token) store(tree, run_of(token, kPageTokens), token + 1);
  tree.trim(2);
  EXPECT_EQ(tree.used_pages(), 2U + 1 + 2);
  EXPECT_EQ(tree.newly_idle_pages(), 5U);
  EXPECT_EQ(cached(tree, reused), reused.size());
  EXPECT_EQ(cached(tree, run_of(7, kPageTokens)), 0U);
  EXPECT_EQ(cached(tree, run_of(8, kPageTokens)), kPageTokens);
  tree.idle_pages();
  EXPECT_EQ(tree.newly_idle_pages(), 0U);
}

TEST(PrefixTree, ShortTextsKeepAnEighthAndPushOutNoLongOne) {
  PrefixTree tree(100);
  const Tokens long_text = run_of(1, kPageTokens + 1);
  store(tree, long_text, 1);
  store(tree, {2}, 2);
  store(tree, {2}, 3);
  for (Token token = 3; token < 40; ++token) store(tree, run_of(token, kPageTokens - 1), 4);
  tree.trim(16);
  EXPECT_EQ(tree.used_pages(), 2U + 1 + 2);
  EXPECT_EQ(cached(tree, long_text), long_text.size());
  EXPECT_EQ(cached(tree, {2}), 1U);
  EXPECT_EQ(cached(tree, run_of(37, kPageTokens - 1)), 0U);
  EXPECT_EQ(cached(tree, run_of(38, kPageTokens - 1)), kPageTokens - 1);
}

TEST(PrefixTree, SharingAFirstWordOrWithinOneCallIsNoReuse) {
  PrefixTree tree(100);
  for (Token token = 2; token < 10; ++token) store(tree, run_of(token, 40, {1}), token);
  for (Token ending = 1; ending < 5; ++ending) store(tree, run_of(ending, 3, run_of(20, 70)), 20);
  tree.trim(0);
  EXPECT_EQ(tree.used_pages(), 0U);
}

TEST(PrefixTree, AFullCacheEvictsByAgeWhetherReusedOrNot) {
  PrefixTree tree(2);
  store(tree, {1}, 1);
  store(tree, {1}, 2);
  store(tree, {2}, 3);
  store(tree, {3}, 4);
  EXPECT_EQ(cached(tree, {1}), 0U);
  EXPECT_EQ(cached(tree, {2}), 1U);
}

// Plays the backend's part. A slot's state is a hash of every token up to it, so a lease is right
// only if each of its slots was written for that very sequence, and has not been overwritten.
class Simulation {
 public:
  Simulation(std::uint32_t seed, std::size_t capacity)
      : random_(seed), tree_(capacity), pages_(capacity) {}

  void step() {
    const bool will_fail = below(6) == 0;
    std::vector<Reader*> planned;
    for (Reader& sequence : sequences_) {
      if (below(2) == 0) continue;
      planned.push_back(&sequence);
      advance(sequence, will_fail);
    }
    if (will_fail) {
      for (Reader* sequence : planned) sequence->lease.reset();
      tree_.roll_back();
    } else {
      tree_.commit();
    }
    for (Reader& sequence : sequences_) change(sequence);
    if (below(10) == 0) tree_.trim(below(4) * below(6));
    if (below(30) == 0) {
      tree_.clear();
      const std::vector<PageId> idle = tree_.idle_pages();
      for (const PageId page : idle) pages_[page] = {};
      EXPECT_TRUE(std::ranges::is_sorted(idle));
      EXPECT_EQ(tree_.used_pages(), tree_.leased_pages());
    }
    check();
  }

  void finish() {
    for (Reader& sequence : sequences_) sequence.lease.reset();
    tree_.clear();
    EXPECT_EQ(tree_.used_pages(), 0U);
  }

 private:
  struct Reader {
    Tokens tokens;
    Lease lease;
  };

  std::size_t below(std::size_t bound) { return random_() % bound; }

  static std::vector<std::uint64_t> states_of(const Tokens& tokens) {
    std::vector<std::uint64_t> states(tokens.size());
    std::uint64_t state = 1;
    std::ranges::transform(tokens, states.begin(),
                           [&](Token token) { return state = state * 1'000'003 + token + 1; });
    return states;
  }

  std::uint64_t& slot(const Lease& lease, std::size_t position) {
    return pages_.at(lease.pages()[position / kPageTokens])[position % kPageTokens];
  }

  void advance(Reader& sequence, bool will_fail) {
    const std::uint64_t call = below(20) == 0 ? 1 : 0;
    tree_.follow(sequence.lease, sequence.tokens, call);
    const std::size_t start = sequence.lease.length();
    // Whatever another lease covers is in the tree, and must have been found.
    for (const Reader& other : sequences_) {
      const auto shared =
          std::ranges::mismatch(sequence.tokens, other.tokens).in1 - sequence.tokens.begin();
      EXPECT_GE(start, std::min<std::size_t>(shared, other.lease.length()));
    }

    const std::size_t wanted = std::min(below(80), sequence.tokens.size() - start);
    const PrefixTree::Claim claim = tree_.claim(sequence.lease, sequence.tokens, wanted, call);
    EXPECT_EQ(sequence.lease.length(), start + claim.count);
    EXPECT_TRUE(claim.count == wanted || tree_.available_pages() == 0);
    if (claim.copy) pages_.at(claim.copy->to) = pages_.at(claim.copy->from);
    const std::vector<std::uint64_t> states = states_of(sequence.tokens);
    for (std::size_t at = start; at < start + claim.count; ++at) {
      slot(sequence.lease, at) = will_fail ? 0 : states[at];
    }
  }

  // Between steps a sequence may back up, or start again as a variant of another.
  void change(Reader& sequence) {
    if (below(8) == 0) {
      tree_.retreat(sequence.lease, below(sequence.lease.length() + 1));
      sequence.tokens.resize(sequence.lease.length());
    } else if (below(6) == 0) {
      sequence.lease.reset();
      sequence.tokens = Tokens(sequences_[below(sequences_.size())].tokens);
      sequence.tokens.resize(below(sequence.tokens.size() + 1));
    }
    for (std::size_t more = sequence.tokens.size() < 150 ? below(30) : 0; more > 0; --more) {
      sequence.tokens.push_back(below(10) == 0 ? 1 : 0);
    }
  }

  void check() {
    std::set<PageId> leased;
    for (const Reader& sequence : sequences_) {
      leased.insert(sequence.lease.pages().begin(), sequence.lease.pages().end());
      ASSERT_EQ(sequence.lease.pages().size(), ceil_div(sequence.lease.length(), kPageTokens));
      const std::vector<std::uint64_t> states = states_of(sequence.tokens);
      std::size_t right = 0;
      while (right < sequence.lease.length() && slot(sequence.lease, right) == states[right])
        ++right;
      ASSERT_EQ(right, sequence.lease.length());
    }
    EXPECT_EQ(tree_.leased_pages(), leased.size());
    EXPECT_LE(leased.size(), tree_.used_pages());
    EXPECT_LE(tree_.used_pages(), tree_.capacity());
  }

  std::mt19937 random_;
  PrefixTree tree_;
  std::vector<std::array<std::uint64_t, kPageTokens>> pages_;
  std::array<Reader, 6> sequences_;
};

TEST(PrefixTree, EveryLeaseReadsItsOwnSequencesStates) {
  for (std::uint32_t seed = 0; seed < 60; ++seed) {
    Simulation simulation(seed, /*capacity=*/1 + seed / 2);
    for (int step = 0; step < 300; ++step) {
      simulation.step();
      ASSERT_FALSE(HasFailure()) << "Seed " << seed << ", step " << step;
    }
    simulation.finish();
  }
}

}  // namespace
}  // namespace kvfork
