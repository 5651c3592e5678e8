// The state behind the runtime's calls, and the checks that they all share.
#pragma once

#include <cuda_runtime.h>
#include <sys/types.h>

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <vector>

#include "memory.h"
#include "stand_in/controls.h"

// Nothing that is queued runs until something waits for it.
struct CUstream_st {  // NOLINT(readability-identifier-naming)
  int card;
  std::vector<std::function<void()>> queue;
};

namespace kvfork::stand_in {

struct Driver {
  // Runs a stream's queue, or drops it if a kernel has crashed.
  void drain(CUstream_st& stream);

  std::mutex mutex;
  Machine machine;
  Memory memory;
  std::map<cudaStream_t, std::unique_ptr<CUstream_st>> streams;
  std::map<std::pair<int, const void*>, std::size_t> shared_limits;  // By card and kernel.
  std::minstd_rand random;
  Counts counts;
  std::int64_t calls_until_failure = -1;
  bool crashed = false;
  pid_t process = 0;  // The one that first used the driver; its forked children cannot.
};
Driver& driver();

// The shared memory that a kernel may use without asking for more.
inline constexpr std::size_t kDefaultSharedLimit = std::size_t{48} << 10;

// A thread that has no context works on card 0, and gets a context there when it needs one.
inline thread_local int current_card = 0;
inline thread_local bool has_context = false;

// One call of the runtime, which holds the driver's lock.
class Call {
 public:
  // All but a query need a context. The kind also decides how a call fails when a test asks.
  enum Kind : std::uint8_t { kQuery, kWork, kAllocation, kWait };

  Call(const char* name, Kind kind);

  // Whether it fails whatever its arguments: for lack of a driver or a card, or as a test asked.
  bool failed() const { return error_ != cudaSuccess; }
  cudaError_t error() const { return error_; }
  // Also keeps the error for cudaGetLastError.
  cudaError_t fail(cudaError_t error);

 private:
  std::scoped_lock<std::mutex> lock_;
  cudaError_t error_ = cudaSuccess;
};

}  // namespace kvfork::stand_in
