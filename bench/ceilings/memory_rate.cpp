#include "memory_rate.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>

#include "trials.h"

namespace kvfork::bench {
namespace {

struct CacheLine {
  std::uint64_t words[8];
};

// Far beyond any cache, and about the size of a small model's weights.
constexpr std::size_t kBufferBytes = std::size_t{2} << 30;
constexpr std::size_t kHugePageBytes = std::size_t{2} << 20;
constexpr std::size_t kTrialsPerPattern = 4;

struct Pattern {
  std::size_t streams;         // Runs of memory that one thread reads side by side.
  std::size_t prefetch_lines;  // How far ahead each is prefetched; 0 leaves it to the hardware.
};

// Reads `length` lines of each stream. The streams lie one after another. Loading one word fetches
// its whole line, so the rate is the memory's own, whatever vectors the processor has.
void read_streams(const CacheLine* lines, std::size_t length, Pattern pattern) {
  std::uint64_t sum = 0;
  for (std::size_t i = 0; i < length; ++i) {
    for (std::size_t stream = 0; stream < pattern.streams; ++stream) {
      const CacheLine* line = lines + stream * length + i;
      if (pattern.prefetch_lines != 0) __builtin_prefetch(line + pattern.prefetch_lines, 0, 2);
      sum ^= line->words[0];
    }
  }
  [[maybe_unused]] const volatile std::uint64_t kept = sum;
}

}  // namespace

double memory_rate(std::size_t threads) {
  // The extra page keeps prefetches inside the buffer.
  const std::unique_ptr<void, void (*)(void*)> buffer(
      std::aligned_alloc(kHugePageBytes, kBufferBytes + kHugePageBytes), std::free);
  if (!buffer) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
  madvise(buffer.get(), kBufferBytes, MADV_HUGEPAGE);
#endif
  const std::size_t share = kBufferBytes / sizeof(CacheLine) / threads;
  const auto lines_of = [&](std::size_t thread) {
    return static_cast<CacheLine*>(buffer.get()) + thread * share;
  };
  // Each thread writes its own share, which puts those pages on its memory node.
  fastest_trial(threads, 1, [&](std::size_t thread) {
    std::memset(lines_of(thread), 1, share * sizeof(CacheLine));
  });

  double best = 0;
  for (const std::size_t streams : {1, 2, 4, 8, 16}) {
    // Not a round number, so that the streams fall in different cache sets.
    const std::size_t length = share / streams - 37;
    for (const std::size_t prefetch_lines : {0, 32, 128}) {
      const Seconds seconds = fastest_trial(threads, kTrialsPerPattern, [&](std::size_t thread) {
        read_streams(lines_of(thread), length, {streams, prefetch_lines});
      });
      const auto bytes = static_cast<double>(threads * streams * length * sizeof(CacheLine));
      best = std::max(best, bytes / seconds.wall);
    }
  }
  return best;
}

}  // namespace kvfork::bench
