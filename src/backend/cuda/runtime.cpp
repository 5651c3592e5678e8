#include "backend/cuda/runtime.h"

#include <unistd.h>

#include "base/text.h"
#include "kvfork/error.h"

namespace kvfork::cuda {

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

OnCard::OnCard(int index) : index_(index) {
  if (is_forked()) {
    throw Error(
        "CUDA does not work in a forked process. Start the process by spawning it, and load the "
        "model there.");
  }
  check(cudaGetDevice(&previous_), "tell which card is in use");
  check(cudaSetDevice(index), "start");
}

OnCard::~OnCard() {
  // That card's next user will meet the same failure.
  if (previous_ != index_ && cudaSetDevice(previous_) != cudaSuccess) {
    static_cast<void>(cudaGetLastError());
  }
}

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
