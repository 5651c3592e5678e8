// Makes this program's allocations fail on request: operator new and mmap, on every thread.
#pragma once

#include <cstddef>
#include <cstdint>

namespace kvfork::testing {

// While it lives, the first `granted` allocations succeed, and the next fails.
class Refusal {
 public:
  enum class Kind : std::uint8_t {
    kOnce,
    kFromThenOn,  // So that nothing on the way back may allocate either.
    kOfMappings,  // From then on, and only mmap counts: the backend's memory.
  };

  Refusal(Kind kind, std::int64_t granted);
  Refusal(const Refusal&) = delete;
  Refusal& operator=(const Refusal&) = delete;
  ~Refusal();

  static bool has_happened();
};

// How many blocks of operator new have not been deleted.
std::size_t live_blocks();

}  // namespace kvfork::testing
