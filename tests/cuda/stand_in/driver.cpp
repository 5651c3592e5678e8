#include "driver.h"

#include <unistd.h>

#include <cfenv>
#include <cstdlib>
#include <string_view>
#include <utility>

namespace kvfork::stand_in {
namespace {

thread_local cudaError_t last_error = cudaSuccess;

Machine machine_from_environment() {
  const auto is = [](const char* variable, std::string_view value) {
    const char* set = std::getenv(variable);
    return set != nullptr && set == value;
  };
  Machine machine;
  if (is("CUDA_VISIBLE_DEVICES", "")) machine.cards.clear();
  if (is("KVFORK_STAND_IN_FAULT", "shuffle")) machine.fault = Fault::kShuffle;
  return machine;
}

struct ErrorText {
  cudaError_t error;
  const char* name;
  const char* description;
};

const ErrorText& text_of(cudaError_t error) {
  static constexpr ErrorText kTexts[] = {
      {cudaSuccess, "cudaSuccess", "no error"},
      {cudaErrorInvalidValue, "cudaErrorInvalidValue", "invalid argument"},
      {cudaErrorMemoryAllocation, "cudaErrorMemoryAllocation", "out of memory"},
      {cudaErrorInitializationError, "cudaErrorInitializationError", "initialization error"},
      {cudaErrorInvalidConfiguration, "cudaErrorInvalidConfiguration", "invalid configuration"},
      {cudaErrorInsufficientDriver, "cudaErrorInsufficientDriver", "insufficient driver"},
      {cudaErrorNoDevice, "cudaErrorNoDevice", "no device"},
      {cudaErrorInvalidDevice, "cudaErrorInvalidDevice", "invalid device ordinal"},
      {cudaErrorNoKernelImageForDevice, "cudaErrorNoKernelImageForDevice", "no kernel image"},
      {cudaErrorInvalidResourceHandle, "cudaErrorInvalidResourceHandle", "invalid handle"},
      {cudaErrorSymbolNotFound, "cudaErrorSymbolNotFound", "named symbol not found"},
      {cudaErrorLaunchFailure, "cudaErrorLaunchFailure", "unspecified launch failure"},
      {cudaErrorUnknown, "cudaErrorUnknown", "unknown error"},
  };
  for (const ErrorText& text : kTexts) {
    if (text.error == error) return text;
  }
  return text_of(cudaErrorUnknown);
}

}  // namespace

// Never destroyed, since a model may outlive the process's statics.
Driver& driver() {
  static auto* instance = new Driver{.machine = machine_from_environment()};
  return *instance;
}

void Driver::drain(CUstream_st& stream) {
  const auto queue = std::exchange(stream.queue, {});
  if (crashed || queue.empty()) return;
  // A card keeps denormals, whatever mode the calling thread is in.
  std::fenv_t callers_mode;
  std::fegetenv(&callers_mode);
  std::fesetenv(FE_DFL_ENV);
  memory.set_accessible(stream.card, true);
  for (const auto& work : queue) work();
  memory.set_accessible(stream.card, false);
  std::fesetenv(&callers_mode);
}

Call::Call(const char* name, Kind kind) : lock_(driver().mutex) {
  Driver& state = driver();
  ++state.counts.calls;
  if (state.process == 0) state.process = getpid();

  const bool is_chosen = state.calls_until_failure == 0;
  if (state.calls_until_failure >= 0) --state.calls_until_failure;
  if (is_chosen) {
    state.counts.failed_call = name;
    state.crashed |= kind == kWait;
    const cudaError_t other = kind == kAllocation ? cudaErrorMemoryAllocation : cudaErrorUnknown;
    fail(state.crashed ? cudaErrorLaunchFailure : other);
  } else if (state.machine.driver_version / 1000 < CUDART_VERSION / 1000) {
    fail(cudaErrorInsufficientDriver);
  } else if (state.process != getpid()) {
    fail(cudaErrorInitializationError);
  } else if (state.machine.cards.empty()) {
    fail(cudaErrorNoDevice);
  } else if (state.crashed) {
    fail(cudaErrorLaunchFailure);
  } else if (kind != kQuery) {
    has_context = true;
    state.counts.started_cards.insert(current_card);
  }
}

cudaError_t Call::fail(cudaError_t error) { return last_error = error_ = error; }

void configure(const Machine& machine) {
  Driver& state = driver();
  const std::scoped_lock lock(state.mutex);
  state.machine = machine;
  state.random.seed(machine.seed);
  state.counts = {};
  state.calls_until_failure = -1;
  state.crashed = false;
  state.process = 0;
  current_card = 0;
  has_context = false;
  last_error = cudaSuccess;
}

void fail_call(std::int64_t skipped) {
  const std::scoped_lock lock(driver().mutex);
  driver().calls_until_failure = skipped;
}

Counts take_counts() {
  const std::scoped_lock lock(driver().mutex);
  return std::exchange(driver().counts, {});
}

Holdings holdings() {
  Driver& state = driver();
  const std::scoped_lock lock(state.mutex);
  Holdings held{.allocations = state.memory.allocations(),
                .pinned_bytes = state.memory.bytes_of(Memory::kPinned),
                .streams = state.streams.size()};
  for (std::size_t card = 0; card < state.machine.cards.size(); ++card) {
    held.card_bytes += state.memory.bytes_of(static_cast<int>(card));
  }
  return held;
}

}  // namespace kvfork::stand_in

cudaError_t cudaGetLastError() { return std::exchange(kvfork::stand_in::last_error, cudaSuccess); }

const char* cudaGetErrorName(cudaError_t error) { return kvfork::stand_in::text_of(error).name; }

const char* cudaGetErrorString(cudaError_t error) {
  return kvfork::stand_in::text_of(error).description;
}
