// Usage: kvfork_ceilings [THREADS]
// Prints, as JSON, the most that this machine can multiply and read in a second.
#include <charconv>
#include <cstddef>
#include <exception>
#include <iostream>
#include <stdexcept>
#include <string_view>

#include "instructions.h"
#include "kernels/dispatch.h"
#include "kvfork/model.h"
#include "memory_rate.h"
#include "trials.h"

namespace kvfork::bench {
namespace {

constexpr double kTrialSeconds = 0.03;
constexpr std::size_t kTrials = 30;
constexpr std::size_t kMaxThreads = 4096;

Seconds time_rounds(const Instruction& instruction, std::size_t rounds, std::size_t threads,
                    std::size_t trials) {
  return fastest_trial(threads, trials, [&](std::size_t) { instruction.spin(rounds); });
}

std::size_t rounds_a_trial(const Instruction& instruction) {
  constexpr std::size_t kSample = 100'000;
  return static_cast<std::size_t>(kTrialSeconds * kSample /
                                  time_rounds(instruction, kSample, 1, 3).wall) +
         1;
}

// Operations a second, where a multiply-add counts as two. Threads share no multiplier unless
// they share a core, so processor time gives the right rate even on a busy machine.
double operation_rate(const Instruction& instruction, std::size_t threads) {
  const std::size_t rounds = rounds_a_trial(instruction);
  const auto operations = static_cast<double>(2 * instruction.multiply_adds * rounds * threads);
  return operations / time_rounds(instruction, rounds, threads, kTrials).processor;
}

// Whether other programs keep the threads off their cores.
bool is_busy(const Instruction& instruction, std::size_t threads) {
  const Seconds seconds = time_rounds(instruction, 10 * rounds_a_trial(instruction), threads, 1);
  return seconds.wall > 1.2 * seconds.processor;
}

std::size_t parse_threads(std::string_view text) {
  std::size_t threads = 0;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), threads);
  if (parsed.ptr != text.data() + text.size() || threads == 0 || threads > kMaxThreads) {
    throw std::invalid_argument("THREADS must be a whole number from 1 to 4096.");
  }
  return threads;
}

void print_ceilings(std::size_t threads) {
  const std::vector<Instruction> all = instructions();
  if (all.empty()) throw std::runtime_error("Ceilings are measured on x86-64 and 64-bit Arm only.");
  std::cout << R"({"isa": ")" << kernels::selected().name << R"(", "threads": )" << threads
            << R"(, "instructions": [)";
  for (const Instruction& each : all) {
    std::cout << (&each == all.data() ? "" : ", ") << R"({"name": ")" << each.name
              << R"(", "format": ")" << each.format << R"(", "rate": )"
              << operation_rate(each, threads) << "}";
  }
  std::cout << R"(], "memory": )" << memory_rate(threads) << R"(, "busy": )" << std::boolalpha
            << is_busy(all.front(), threads) << "}\n";
}

}  // namespace
}  // namespace kvfork::bench

int main(int argc, char** argv) {
  try {
    kvfork::bench::print_ceilings(argc > 1 ? kvfork::bench::parse_threads(argv[1])
                                           : kvfork::default_threads());
  } catch (const std::exception& error) {
    std::cerr << "kvfork_ceilings: " << error.what() << '\n';
    return 1;
  }
}
