#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace kvfork::cuda {

struct Card {
  int index = 0;
  std::string model;
  int capability = 0;  // 86 for 8.6.
  // Sizes tiles and scratch memory, and so changes the speed but no bit.
  std::size_t multiprocessors = 0;
  std::size_t memory = 0;
  std::string problem;  // Why kvfork cannot use it, and the way out; or empty.
};

// If there is a driver, and it is too old for this build: that, and the way out. Else empty.
std::string driver_problem();

// Throws an InputError that says why, if there is none.
std::vector<Card> find_cards();

}  // namespace kvfork::cuda
