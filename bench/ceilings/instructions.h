#pragma once

#include <cstddef>
#include <vector>

namespace kvfork::bench {

// A loop of independent multiply-adds on registers. It shares no code with the engine, so it shows
// what the engine leaves unused.
struct Instruction {
  const char* name;
  const char* format;
  std::size_t multiply_adds;  // In a round.
  void (*spin)(std::size_t rounds);
};

// All that this processor has, whichever code path the engine takes.
std::vector<Instruction> instructions();

}  // namespace kvfork::bench
