#include "backend/self_check.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include "base/text.h"

namespace kvfork {
namespace {

// Of a reading's largest number. In bfloat16, a sum that differs in its last bit may round the
// other way, and that input of the next product then differs by one part in 256.
float tolerance_of(const Formats& formats) {
  return formats.arithmetic == Arithmetic::kFloat32 && formats.state == Element::kFloat32 ? 1e-4F
                                                                                          : 1e-2F;
}

bool is_close(const std::vector<float>& got, const std::vector<float>& expected, float tolerance) {
  float largest = 0;
  for (const float number : expected) largest = std::max(largest, std::abs(number));
  return std::ranges::equal(
      got, expected, [&](float a, float b) { return std::abs(a - b) <= tolerance * largest; });
}

bool repeats_itself(const Reading& reading) {
  const auto bits = [](float number) { return std::bit_cast<std::uint32_t>(number); };
  return std::ranges::mismatch(reading.again, reading.numbers, {}, bits, bits).in1 ==
         reading.again.end();
}

}  // namespace

std::string self_check(const BackendFactory& device, const BackendFactory& reference,
                       const Formats& formats) {
  const std::vector<Reading> expected = run_trials(reference);
  const std::vector<Reading> got = run_trials(device);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (i == got.size() || !is_close(got[i].numbers, expected[i].numbers, tolerance_of(formats))) {
      return concat("wrong numbers for ", expected[i].what);
    }
    if (!repeats_itself(got[i])) return concat("bits that vary with the batch for ", got[i].what);
  }
  return {};
}

}  // namespace kvfork
