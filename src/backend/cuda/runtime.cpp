#include "backend/cuda/runtime.h"

#include <unistd.h>

#include "base/text.h"
#include "kvfork/error.h"

namespace kvfork::cuda {
namespace {

// cudaSetDevice cannot put a thread back as it was: one that had no card would get card 0, and a
// context of some hundred megabytes on it. The driver can. Both of these return 0 for success.
struct ContextCalls {
  int (*get_current)(void** context) = nullptr;
  int (*set_current)(void* context) = nullptr;
};

template <typename Function>
void find_in_driver(const char* name, Function*& function) {
  constexpr unsigned kAsOfVersion = 12000;
  void* found = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &found, kAsOfVersion, cudaEnableDefault), "start");
  if (found == nullptr) check(cudaErrorSymbolNotFound, "start");
  function = reinterpret_cast<Function*>(found);
}

const ContextCalls& context_calls() {
  static const ContextCalls calls = [] {
    ContextCalls found;
    find_in_driver("cuCtxGetCurrent", found.get_current);
    find_in_driver("cuCtxSetCurrent", found.set_current);
    return found;
  }();
  return calls;
}

}  // namespace

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  // The runtime would report it again, to whoever asks next.
  static_cast<void>(cudaGetLastError());
  if (status == cudaErrorMemoryAllocation) {
    throw OutOfMemory(concat("The GPU is out of memory: it could not ", action,
                             ". Lower memory, release a prefix, or stop another program that ",
                             "uses the card."));
  }
  throw Error(concat("The GPU could not ", action, ": ", cudaGetErrorString(status), " (",
                     cudaGetErrorName(status),
                     "). Start the program again, or set device to cpu."));
}

bool is_forked() {
  static const pid_t first_user = getpid();
  return getpid() != first_user;
}

OnCard::OnCard(int index) {
  if (is_forked()) throw Error(kForkedRefusal);
  set_context_ = context_calls().set_current;
  if (context_calls().get_current(&previous_) != 0) check(cudaErrorInitializationError, "start");
  check(cudaSetDevice(index), "start");
}

// If this fails, the context is gone, and its next user will learn so.
OnCard::~OnCard() { set_context_(previous_); }

Allocation::Allocation(Side side, std::size_t size) : size_(size) {
  if (size == 0) return;
  int card = 0;
  check(cudaGetDevice(&card), "tell which card is in use");
  const std::string action = concat(side == Side::kCard ? "allocate " : "pin ", format_bytes(size));
  void* bytes = nullptr;
  check(side == Side::kCard ? cudaMalloc(&bytes, size) : cudaMallocHost(&bytes, size),
        action.c_str());
  bytes_ = {static_cast<std::byte*>(bytes), Free{side, card}};
}

void Allocation::Free::operator()(std::byte* bytes) const {
  clean_up(card, [&] { return side == Side::kCard ? cudaFree(bytes) : cudaFreeHost(bytes); });
}

}  // namespace kvfork::cuda
