// Random numbers that are a function of a key, so that no sequence's draw depends on another's.
#pragma once

#include <cstdint>

namespace kvfork {

// Folds `value` into `key` with one round of SplitMix64. Seeded results depend on these bits.
constexpr std::uint64_t extend_key(std::uint64_t key, std::uint64_t value) {
  std::uint64_t bits = key + (value + 1) * 0x9E3779B97F4A7C15U;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBU;
  return bits ^ (bits >> 31);
}

// The numbers of one step of one sequence.
class KeyedRandom {
 public:
  constexpr KeyedRandom(std::uint64_t key, std::uint64_t step) : key_(extend_key(key, step)) {}

  // In [0, 1), with 53 random bits.
  constexpr double uniform() {
    return static_cast<double>(extend_key(key_, taken_++) >> 11) * 0x1p-53;
  }

 private:
  std::uint64_t key_;
  std::uint64_t taken_ = 0;
};

}  // namespace kvfork
