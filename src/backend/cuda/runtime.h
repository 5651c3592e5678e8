// The CUDA runtime, with errors as exceptions and memory that frees itself.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

namespace kvfork::cuda {

// Throws OutOfMemory or Error, unless `status` is success. `action` completes "could not ...".
void check(cudaError_t status, const char* action);

// True in the child of a process that had used CUDA, where no call of it can work.
bool is_forked();
inline constexpr const char* kForkedRefusal =
    "CUDA does not work in a forked process. Start the process by spawning it, and load the model "
    "there.";

// Makes a card the calling thread's current one, and then puts back the one that was: other
// libraries on that thread go by it.
class OnCard {
 public:
  explicit OnCard(int index);
  OnCard(const OnCard&) = delete;
  OnCard& operator=(const OnCard&) = delete;
  ~OnCard();

 private:
  void* previous_ = nullptr;  // The driver's context, if the thread had one.
  int (*set_context_)(void*) = nullptr;
};

// Bytes on the current card, or pinned on the host, aligned to kAlignment.
class Allocation {
 public:
  enum class Side : std::uint8_t { kCard, kHost };
  static constexpr std::size_t kAlignment = 16;

  Allocation() = default;
  Allocation(Side side, std::size_t size);

  std::byte* data() const { return bytes_.get(); }
  std::size_t size() const { return bytes_ ? size_ : 0; }
  template <typename T>
  T* as() const {
    return reinterpret_cast<T*>(data());
  }

 private:
  struct Free {
    Side side;
    int card;
    void operator()(std::byte* bytes) const;
  };

  std::unique_ptr<std::byte, Free> bytes_;
  std::size_t size_ = 0;
};

// Makes a call from a destructor, which cannot throw. A card that fails there fails its next
// checked call too. A call that names its memory or stream works even if its card cannot be made
// current.
template <typename Call>
void clean_up(int card, const Call& call) noexcept {
  if (is_forked()) return;
  std::optional<OnCard> on_card;
  try {
    on_card.emplace(card);
  } catch (...) {  // NOLINT(bugprone-empty-catch)
  }
  if (call() != cudaSuccess) static_cast<void>(cudaGetLastError());
}

}  // namespace kvfork::cuda
