#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <string>

#include "base/text.h"
#include "conformance/harness/target.h"
#include "kvfork/device.h"

namespace kvfork::testing {
namespace {

// A device that is not usable has no instances, and so no failures. A run that is meant for one
// names it, as in KVFORK_TEST_DEVICE=cuda.
TEST(Targets, IncludeTheDeviceThatTheRunIsFor) {
  const char* const variable = std::getenv("KVFORK_TEST_DEVICE");
  const std::string wanted = variable != nullptr ? variable : "cpu";
  std::string problems;
  for (const auto& device : devices()) {
    if (!device.problem.empty()) problems += concat("\n", device.name, ": ", device.problem);
  }
  const auto is_wanted = [&](const Target& target) { return target.device.starts_with(wanted); };
  EXPECT_TRUE(std::ranges::any_of(targets(), is_wanted))
      << "No " << wanted << " device is usable." << problems;
}

}  // namespace
}  // namespace kvfork::testing
