// The runtime's calls that describe and choose a card, and allocate memory.
#include <cuda_runtime.h>

#include <algorithm>
#include <cstdio>
#include <string_view>
#include <utility>

#include "driver.h"
#include "report.h"

using kvfork::stand_in::Call;
using kvfork::stand_in::current_card;
using kvfork::stand_in::driver;
using kvfork::stand_in::has_context;
using kvfork::stand_in::Memory;

namespace {

bool exists(int card) { return card >= 0 && std::cmp_less(card, driver().machine.cards.size()); }

std::size_t free_bytes() {
  const std::size_t total = driver().machine.cards.at(current_card).memory;
  return total - std::min(total, driver().memory.bytes_of(current_card));
}

// Freeing waits for whatever might be using the memory.
cudaError_t release(const char* name, void* pointer, bool pinned) {
  const Call call(name, Call::kWork);
  if (pointer == nullptr) return call.error();
  const int owner = driver().memory.owner(pointer, 0);
  if (!driver().memory.starts_allocation(pointer) || pinned != (owner == Memory::kPinned)) {
    kvfork::stand_in::report(std::string(name) + " was given memory that it cannot free");
  }
  ++driver().counts.synchronisations;
  for (const auto& [handle, stream] : driver().streams) {
    if (stream->card == (pinned ? current_card : owner)) driver().drain(*stream);
  }
  driver().memory.release(pointer);
  return call.error();
}

// A card's context is the address of its element here.
char contexts[256];

int get_context(void** context) {
  *context = has_context ? &contexts[current_card] : nullptr;
  return 0;
}

int set_context(void* context) {
  has_context = context != nullptr;
  current_card = has_context ? static_cast<int>(static_cast<char*>(context) - contexts) : 0;
  return 0;
}

}  // namespace

cudaError_t cudaDriverGetVersion(int* version) {
  const std::scoped_lock lock(driver().mutex);
  *version = driver().machine.driver_version;
  return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  const Call call(__func__, Call::kQuery);
  if (!call.failed()) *count = static_cast<int>(driver().machine.cards.size());
  return call.error();
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  Call call(__func__, Call::kQuery);
  if (call.failed()) return call.error();
  if (!exists(device)) return call.fail(cudaErrorInvalidDevice);
  const kvfork::stand_in::Card& card = driver().machine.cards[device];
  *properties = {.totalGlobalMem = card.memory,
                 .sharedMemPerBlock = kvfork::stand_in::kDefaultSharedLimit,
                 .sharedMemPerBlockOptin = card.shared_memory,
                 .major = card.major,
                 .minor = card.minor,
                 .multiProcessorCount = card.multiprocessors};
  std::snprintf(properties->name, sizeof(properties->name), "%s", card.name.c_str());
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  const Call call(__func__, Call::kQuery);
  if (!call.failed()) *device = current_card;
  return call.error();
}

cudaError_t cudaSetDevice(int device) {
  Call call(__func__, Call::kQuery);
  if (call.failed()) return call.error();
  if (!exists(device)) return call.fail(cudaErrorInvalidDevice);
  current_card = device;
  has_context = true;
  driver().counts.started_cards.insert(device);
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** function,
                                             unsigned /*version*/, unsigned long long /*flags*/) {
  const Call call(__func__, Call::kQuery);
  if (call.failed()) return call.error();
  const std::string_view name = symbol;
  *function = nullptr;  // An unknown name is no error.
  if (name == "cuCtxGetCurrent") *function = reinterpret_cast<void*>(&get_context);
  if (name == "cuCtxSetCurrent") *function = reinterpret_cast<void*>(&set_context);
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  const Call call(__func__, Call::kWork);
  if (call.failed()) return call.error();
  *free = free_bytes();
  *total = driver().machine.cards.at(current_card).memory;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** pointer, std::size_t size) {
  Call call(__func__, Call::kAllocation);
  if (call.failed()) return call.error();
  if (size > free_bytes()) return call.fail(cudaErrorMemoryAllocation);
  *pointer = size == 0 ? nullptr : driver().memory.allocate(current_card, size);
  return cudaSuccess;
}

cudaError_t cudaMallocHost(void** pointer, std::size_t size) {
  const Call call(__func__, Call::kAllocation);
  if (call.failed()) return call.error();
  *pointer = size == 0 ? nullptr : driver().memory.allocate(Memory::kPinned, size);
  return cudaSuccess;
}

cudaError_t cudaFree(void* pointer) { return release(__func__, pointer, false); }

cudaError_t cudaFreeHost(void* pointer) { return release(__func__, pointer, true); }
