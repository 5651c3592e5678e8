#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>
#include <vector>

#include "engine/fixture.h"

namespace kvfork::testing {
namespace {

using Projecting = EngineTest;

TEST_F(Projecting, NothingIsWrittenOnceACancelledCallHasReturned) {
  Model model = load();
  const Branches branches = model.branch({{1, 2}}, 1);
  const std::vector<Token> tokens = {3};
  const Watcher interrupt = [](Progress) { throw std::domain_error("interrupted"); };
  const auto is_written = [](float score) { return !std::isnan(score); };

  // Ever more rows, until the watcher has run before their end.
  for (std::size_t count = 1 << 14;; count *= 2) {
    ASSERT_LE(count, 1U << 23) << "No call was cut short.";
    const std::vector<std::size_t> rows(count, 0);
    std::vector<float> out(count, std::numeric_limits<float>::quiet_NaN());
    EXPECT_THROW(branches.next_logprobs(rows, tokens, out, interrupt), std::domain_error);
    const auto end = std::ranges::partition_point(out, is_written);
    expect_usable(model);
    EXPECT_EQ(std::ranges::partition_point(out, is_written), end);
    if (end != out.end()) break;
  }
}

}  // namespace
}  // namespace kvfork::testing
