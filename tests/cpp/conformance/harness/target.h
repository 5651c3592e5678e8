// What the conformance suite runs on: every code path of the processor and every usable device,
// each in all of its dtypes. An instance is named like Conformance/Attend.Windows/cuda0_bfloat16.
#pragma once

#include <gtest/gtest.h>

#include <ostream>
#include <string>
#include <vector>

#include "backend/formats.h"
#include "kvfork/model.h"
#include "support/dice.h"

namespace kvfork::testing {

struct Target {
  std::string device = "cpu";
  std::string isa;  // Empty unless the device is the processor.
  std::string dtype;
  // A GPU played by the host is thousands of times slower, so the heaviest cases shrink.
  bool is_stand_in = false;
  bool has_quantised_weights = false;

  // "avx2_float32", "cuda0_bfloat16"
  std::string name() const;
  // It takes large shapes to fill a real GPU, and so to reach all of its code.
  bool is_card() const { return device != "cpu" && !is_stand_in; }
  // There, int8's arithmetic goes by the name "auto".
  Target for_quantised() const {
    return {device, isa, dtype == "int8" ? "auto" : dtype, is_stand_in, true};
  }
  Formats formats() const {
    return has_quantised_weights ? formats_of_quantised(dtype) : *formats_of(dtype);
  }
  ModelOptions options(std::size_t threads = 2) const;
};

inline void PrintTo(const Target& target, std::ostream* out) { *out << target.name(); }

const std::vector<Target>& targets();

// While it lives, what is opened on the processor takes this code path. Empty changes nothing.
class ForcedIsa {
 public:
  explicit ForcedIsa(const std::string& isa);
  ForcedIsa(const ForcedIsa&) = delete;
  ForcedIsa& operator=(const ForcedIsa&) = delete;
  ~ForcedIsa();

 private:
  std::string outer_;
};

class TargetTest : public ::testing::TestWithParam<Target> {
 protected:
  static const Target& target() { return GetParam(); }

  Dice dice{1};

 private:
  ForcedIsa isa_{target().isa};
};

}  // namespace kvfork::testing

#define KVFORK_ON_EVERY_TARGET(Suite)                                          \
  INSTANTIATE_TEST_SUITE_P(Conformance, Suite, ::testing::ValuesIn(targets()), \
                           [](const auto& test) { return test.param.name(); })
