#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <random>
#include <vector>

namespace kvfork::testing {

// Seeded choices for property tests.
class Dice {
 public:
  explicit Dice(std::uint32_t seed) : random_(seed) {}

  std::uint32_t seed() { return random_(); }
  // Both ends are included.
  std::size_t between(std::size_t low, std::size_t high) {
    return low + random_() % (high - low + 1);
  }
  bool one_in(std::size_t odds) { return between(1, odds) == 1; }

  // Uniform within `spread` of `centre`.
  std::vector<float> floats(std::size_t count, float spread = 1, float centre = 0) {
    std::vector<float> numbers(count);
    for (float& number : numbers) {
      number = centre + spread * (static_cast<float>(random_() >> 8) * 0x1p-23F - 1);
    }
    return numbers;
  }

  template <typename Item>
  void shuffle(std::vector<Item>& items) {
    std::ranges::shuffle(items, random_);
  }

 private:
  std::mt19937 random_;
};

}  // namespace kvfork::testing
