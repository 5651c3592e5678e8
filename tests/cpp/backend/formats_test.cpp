// The formats of weights, of arithmetic and of states are chosen apart.
#include <gtest/gtest.h>

#include <algorithm>

#include "backend/cpu/cpu_backend.h"
#include "backend/trial.h"
#include "kernels/dispatch.h"

namespace kvfork {
namespace {

// The trials' first reading whose name starts so.
std::vector<float> trial_reading(const Formats& formats, const std::string& start) {
  Profile profile;
  const auto readings =
      run_trials([&] { return make_cpu_backend(kernels::selected(), formats, 1, profile); });
  return std::ranges::find_if(
             readings, [&](const Reading& reading) { return reading.what.starts_with(start); })
      ->numbers;
}

TEST(Formats, EachChangesItsOwnPartAlone) {
  const Formats narrow_state = {.state = Element::kBFloat16};
  EXPECT_EQ(trial_reading(narrow_state, "products"), trial_reading({}, "products"));
  EXPECT_NE(trial_reading(narrow_state, "keys"), trial_reading({}, "keys"));

  const Formats narrow_weights = {.weights = WeightFormat::kBFloat16};
  const Formats narrow_products = {WeightFormat::kBFloat16, Arithmetic::kBFloat16};
  EXPECT_NE(trial_reading(narrow_weights, "products"), trial_reading({}, "products"));
  EXPECT_NE(trial_reading(narrow_weights, "products"), trial_reading(narrow_products, "products"));
}

}  // namespace
}  // namespace kvfork
