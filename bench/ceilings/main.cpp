// Usage: kvfork_ceilings [THREADS]
// Prints, as JSON, the most that this machine can multiply and read in a second.
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <iostream>
#include <stdexcept>
#include <string_view>

#include "kernels/dispatch.h"
#include "kvfork/model.h"
#include "memory_rate.h"
#include "trials.h"

namespace kvfork::bench {
namespace {

constexpr std::size_t kRounds = 4'000'000;  // Some tens of milliseconds.
constexpr std::size_t kTrials = 30;
constexpr std::size_t kMaxThreads = 4096;

// Operations a second, where a multiply-add counts as two. Threads share no multiplier unless
// they share a core, so processor time gives the right rate even on a busy machine.
double operation_rate(std::uint64_t (*spin)(std::size_t), std::size_t threads) {
  const auto operations = static_cast<double>(2 * spin(1) * kRounds * threads);
  return operations /
         fastest_trial(threads, kTrials, [&](std::size_t) { spin(kRounds); }).processor;
}

// Whether other programs keep the threads off their cores.
bool is_busy(const kernels::Kernels& kernels, std::size_t threads) {
  const Seconds seconds =
      fastest_trial(threads, 1, [&](std::size_t) { kernels.spin_float32(10 * kRounds); });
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
  const kernels::Kernels& kernels = kernels::selected();
  std::cout << R"({"isa": ")" << kernels.name << R"(", "threads": )" << threads
            << R"(, "float32": )" << operation_rate(kernels.spin_float32, threads)
            << R"(, "bfloat16": )" << operation_rate(kernels.spin_bfloat16, threads)
            << R"(, "int8": )" << operation_rate(kernels.spin_int8, threads) << R"(, "memory": )"
            << memory_rate(threads) << R"(, "busy": )" << std::boolalpha
            << is_busy(kernels, threads) << "}\n";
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
