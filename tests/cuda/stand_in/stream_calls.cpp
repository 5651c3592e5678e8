// The runtime's calls that queue work on a stream, and wait for it.
#include <cuda_runtime.h>

#include <cstring>
#include <string>

#include "driver.h"
#include "grid.h"
#include "report.h"

namespace kvfork::stand_in {
namespace {

CUstream_st& stream_of(cudaStream_t handle) {
  if (!driver().streams.contains(handle)) report("a stream is the default one, or was destroyed");
  return *handle;
}

void require_on_card(const void* address, std::size_t size, int card, const char* what) {
  if (driver().memory.owner(address, size) == card) return;
  report(std::string(what) + " is not within one allocation of the stream's card");
}

// A copy of pageable memory may wait for the stream or may not. So it counts as a wait, and is
// deferred all the same.
void require_on_host(const void* address, std::size_t size, const char* what) {
  const int owner = driver().memory.owner(address, 1);
  if (owner == Memory::kNobody) {
    ++driver().counts.synchronisations;
  } else if (driver().memory.owner(address, size) != Memory::kPinned) {
    report(std::string(what) + " is on a card, or overruns its pinned memory");
  }
}

// Reads the mark that __launch_bounds__ leaves before a kernel.
std::uint64_t thread_limit(const void* kernel) {
#ifdef __aarch64__
  constexpr std::uint32_t kNoOp = 0xD503201F;
#else
  constexpr std::uint8_t kNoOp = 0x90;
#endif
  const auto* entry = static_cast<decltype(&kNoOp)>(kernel);
  int no_ops = 0;
  while (entry[-1 - no_ops] == kNoOp) ++no_ops;
  return no_ops < kNoOpsPerThread ? 1024 : no_ops / kNoOpsPerThread;
}

bool within(dim3 size, dim3 limit) {
  return size.x >= 1 && size.y >= 1 && size.z >= 1 && size.x <= limit.x && size.y <= limit.y &&
         size.z <= limit.z;
}

cudaError_t check_launch(const cudaLaunchConfig_t& config, const void* kernel) {
  if (stream_of(config.stream).card != current_card) return cudaErrorInvalidResourceHandle;
  if (driver().machine.cards.at(current_card).major < 8) return cudaErrorNoKernelImageForDevice;

  const dim3 block = config.blockDim;
  const std::uint64_t threads = std::uint64_t{block.x} * block.y * block.z;
  if (!within(config.gridDim, {0x7FFFFFFF, 65535, 65535}) || !within(block, {1024, 1024, 64}) ||
      threads > 1024) {
    return cudaErrorInvalidConfiguration;
  }
  const auto asked = driver().shared_limits.find({current_card, kernel});
  const std::size_t limit =
      asked == driver().shared_limits.end() ? kDefaultSharedLimit : asked->second;
  const bool fits = threads <= thread_limit(kernel) && config.dynamicSmemBytes <= limit;
  return fits ? cudaSuccess : cudaErrorInvalidValue;
}

}  // namespace

cudaError_t launch(const cudaLaunchConfig_t& config, const void* kernel,
                   std::span<const void* const> words, std::function<void()> thread) {
  Call call("cudaLaunchKernelEx", Call::kWork);
  if (call.failed()) return call.error();
  const cudaError_t error = check_launch(config, kernel);
  if (error != cudaSuccess) return call.fail(error);
  for (const void* word : words) {
    if (driver().memory.is_pageable(word)) {
      report("an argument of " + kernel_name(kernel) + " points to pageable or freed memory");
    }
  }
  ++driver().counts.launches[kernel];
  config.stream->queue.emplace_back([grid = Grid{config, kernel, std::move(thread), current_card}] {
    run(grid, driver().memory, driver().machine.fault, driver().random);
  });
  return cudaSuccess;
}

}  // namespace kvfork::stand_in

namespace stand_in = kvfork::stand_in;
using stand_in::Call;
using stand_in::driver;
using stand_in::stream_of;

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute /*attribute*/, int value) {
  Call call(__func__, Call::kWork);
  if (call.failed()) return call.error();
  const auto bytes = static_cast<std::size_t>(value);
  if (bytes > driver().machine.cards.at(stand_in::current_card).shared_memory) {
    return call.fail(cudaErrorInvalidValue);
  }
  driver().shared_limits[{stand_in::current_card, kernel}] = bytes;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  const Call call(__func__, Call::kWork);
  if (call.failed()) return call.error();
  *stream = new CUstream_st{.card = stand_in::current_card};
  driver().streams[*stream].reset(*stream);
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const Call call(__func__, Call::kWork);
  driver().drain(stream_of(stream));  // Queued work outlives its stream.
  driver().streams.erase(stream);
  return call.error();
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const Call call(__func__, Call::kWait);
  ++driver().counts.synchronisations;
  if (!call.failed()) driver().drain(stream_of(stream));
  return call.error();
}

cudaError_t cudaMemcpyAsync(void* target, const void* source, std::size_t size, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const Call call(__func__, Call::kWork);
  if (call.failed() || size == 0) return call.error();
  const auto require = [&](const void* address, bool on_host, const char* what) {
    if (on_host) return stand_in::require_on_host(address, size, what);
    stand_in::require_on_card(address, size, stream_of(stream).card, what);
  };
  require(source, kind == cudaMemcpyHostToDevice, "a copy's source");
  require(target, kind == cudaMemcpyDeviceToHost, "a copy's target");
  stream->queue.emplace_back([=] { std::memcpy(target, source, size); });
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* target, int value, std::size_t size, cudaStream_t stream) {
  const Call call(__func__, Call::kWork);
  if (call.failed() || size == 0) return call.error();
  stand_in::require_on_card(target, size, stream_of(stream).card, "a memset's target");
  stream->queue.emplace_back([=] { std::memset(target, value, size); });
  return cudaSuccess;
}
