// Pages without a forward pass: import_states(), export_states(), copy_page() and discard_pages().
#include <algorithm>
#include <array>
#include <atomic>
#include <future>
#include <vector>

#include "conformance/harness/rig.h"

namespace kvfork::testing {
namespace {

StateShape odd_shape() { return {3, 2, 18, 37}; }

// Puts `part` into `whole` from `slot` on.
void overwrite(States& whole, const States& part, std::size_t slot) {
  std::ranges::copy(part.keys, &whole.keys[slot]);
  std::ranges::copy(part.values, &whole.values[slot]);
  std::ranges::copy(part.hidden, &whole.hidden[slot]);
}

class Pages : public TargetTest {
 protected:
  States fill(Rig& rig, PageId page) {
    States states = rig.random_states(dice, kPageTokens);
    rig.import_states(states, page, 0);
    return states;
  }

  static bool holds(const Rig& rig, PageId page, const States& states) {
    return rig.export_states(page, 0, kPageTokens) == states;
  }
};

TEST_P(Pages, AnImportChangesItsOwnSlotsAlone) {
  for (const StateShape& shape :
       {odd_shape(), {1, 1, 2, 1}, {2, 3, 64, 8}, {1, 2, kCommonHeadDim, 129}}) {
    Rig rig(target(), shape, 3);
    std::vector<States> pages = {fill(rig, 0), fill(rig, 1), fill(rig, 2)};
    for (int round = 0; round < 6; ++round) {
      const auto page = static_cast<PageId>(dice.between(0, 2));
      const std::size_t slot = dice.between(0, kPageTokens - 1);
      const States part = rig.random_states(dice, dice.between(1, kPageTokens - slot));
      rig.import_states(part, page, slot);
      overwrite(pages[page], part, slot);
      EXPECT_TRUE(rig.export_states(page, slot, part.keys.size()) == part);
    }
    for (const PageId page : {0, 1, 2}) EXPECT_TRUE(holds(rig, page, pages[page])) << page;
  }
}

TEST_P(Pages, AnExportFillsItsOwnTokensAlone) {
  Rig rig(target(), odd_shape());
  const States first = fill(rig, 9);
  const States second = fill(rig, 4);
  TokenStates joined;
  joined.resize(rig.shape(), kPageTokens);
  rig->export_states(9, 0, kPageTokens, joined, 0);
  rig->export_states(4, 27, 5, joined, 2);
  rig->import_states(joined, 0, 0);

  States expected = first;
  overwrite(expected, rig.export_states(4, 27, 5), 2);
  EXPECT_EQ(expected.keys[2], second.keys[27]);
  EXPECT_TRUE(holds(rig, 0, expected));
}

TEST_P(Pages, ACopyGoesItsOwnWay) {
  Rig rig(target(), odd_shape());
  const States original = fill(rig, 5);
  const States part = rig.random_states(dice, 4);
  rig->copy_page({.from = 5, .to = Rig::kPages - 1});
  rig.import_states(part, Rig::kPages - 1, 13);
  rig->copy_page({.from = Rig::kPages - 1, .to = 0});

  States changed = original;
  overwrite(changed, part, 13);
  EXPECT_TRUE(holds(rig, 5, original));
  EXPECT_TRUE(holds(rig, Rig::kPages - 1, changed));
  EXPECT_TRUE(holds(rig, 0, changed));
}

// The pages are many megabytes together, so that they span whatever unit memory is taken in.
TEST_P(Pages, DiscardingSparesTheOthersAndIsNotForGood) {
  constexpr PageId kCount = 3000;
  const std::vector<PageId> kept = {0, 7, 8, 1500, kCount - 2};
  const std::vector<PageId> reused = {1, 9, 1499, 2200, kCount - 1};
  Rig rig(target(), odd_shape(), kCount);
  std::vector<States> states(kCount);
  for (const PageId page : kept) states[page] = fill(rig, page);
  for (const PageId page : reused) fill(rig, page);

  std::vector<PageId> idle;
  for (PageId page = 0; page < kCount; ++page) {
    if (states[page].keys.empty()) idle.push_back(page);
  }
  rig->discard_pages({});
  rig->discard_pages(idle);
  rig->discard_pages(idle);
  for (const PageId page : reused) states[page] = fill(rig, page);
  for (const auto& pages : {kept, reused}) {
    for (const PageId page : pages) EXPECT_TRUE(holds(rig, page, states[page])) << page;
  }
}

TEST_P(Pages, AnyThreadMayExportWhileOtherSlotsAreWritten) {
  Rig rig(target(), odd_shape(), 2000);
  const States leased = rig.random_states(dice, 11);
  rig.import_states(leased, 0, 0);
  std::atomic<bool> is_over = false;
  const auto read = [&] {
    bool is_intact = true;
    do {
      is_intact &= rig.export_states(0, 0, 11) == leased;
    } while (!is_over);
    return is_intact;
  };
  std::array readers = {std::async(std::launch::async, read), std::async(std::launch::async, read)};
  for (PageId page = 1; page < 2000; page += 199) {
    const States states = fill(rig, page);
    rig.import_states(rig.random_states(dice, 3), 0, 11);
    EXPECT_TRUE(holds(rig, page, states));
  }
  is_over = true;
  for (std::future<bool>& reader : readers) EXPECT_TRUE(reader.get());
}

KVFORK_ON_EVERY_TARGET(Pages);

}  // namespace
}  // namespace kvfork::testing
