#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "backend/cuda/runtime.h"

namespace kvfork::cuda {

// A queue of work on one card, with the memory that the work borrows until the next wait(). Nothing
// else blocks, but a download that finds its pinned memory full. Whatever queues work or takes
// memory does so within run().
class Stream {
 public:
  explicit Stream(int card);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream();

  // Calls `work` with the card current. If it throws, the stream is abandoned.
  template <typename Work>
  auto run(const Work& work) {
    try {
      const OnCard on_card(card_);
      return work();
    } catch (...) {
      abandon();
      throw;
    }
  }
  template <typename Work>
  void run_to_end(const Work& work) {
    run([&] {
      work();
      wait();
    });
  }

  // For queueing a kernel or a copy.
  cudaStream_t queue();

  // Room on the card.
  template <typename T>
  T* borrow(std::size_t count) {
    return reinterpret_cast<T*>(on_card_.take(count * sizeof(T)));
  }

  // Copies to the card. `values` may go at once.
  void send(std::span<const std::byte> values, void* to);
  template <typename T>
  const T* upload(std::span<const T> values) {
    T* to = borrow<T>(values.size());
    send(std::as_bytes(values), static_cast<void*>(to));
    return to;
  }
  template <typename T>
  const T* upload(const std::vector<T>& values) {
    return upload(std::span(values));
  }

  // Copies from the card. receive(std::span<const T>) is called by the end of the next wait(), in
  // the order of these calls.
  template <typename T, typename Receive>
  void download(const T* from, std::size_t count, const Receive& receive) {
    const std::span arrived(reinterpret_cast<const T*>(fetch(from, count * sizeof(T))), count);
    deliveries_.emplace_back([arrived, receive] { receive(arrived); });
  }

  // The same for any amount, a piece at a time. Calls receive(row, std::span<const float>).
  template <typename Receive>
  void download_rows(const float* from, std::size_t rows, std::size_t width,
                     const Receive& receive) {
    const std::size_t piece = std::max<std::size_t>(kPieceFloats / width, 1);
    for (std::size_t first = 0; first < rows; first += piece) {
      const std::size_t count = std::min(piece, rows - first);
      download(from + first * width, count * width, [=](std::span<const float> arrived) {
        for (std::size_t i = 0; i < count; ++i)
          receive(first + i, arrived.subspan(i * width, width));
      });
    }
  }
  void download_into(const float* from, std::span<float> out);

  void copy(const void* from, std::size_t bytes, void* to);
  void zero(void* bytes, std::size_t count);

  // Frees memory once the work queued so far has ended.
  void retire(Allocation&& memory) { retired_.push_back(std::move(memory)); }

  void wait();
  // Lets the queued work end, and delivers nothing.
  void abandon() noexcept;

 private:
  // Hands out pieces until it is reset, and settles on one block that is large enough for all.
  class Arena {
   public:
    explicit Arena(Allocation::Side side) : side_(side) {}
    std::byte* take(std::size_t bytes);
    std::size_t taken() const { return taken_; }
    void reset() noexcept;

   private:
    static constexpr std::size_t kMostKeptBytes = 128 << 20;

    Allocation::Side side_;
    std::vector<Allocation> blocks_;
    std::size_t used_ = 0;  // Of the last block.
    std::size_t taken_ = 0;
  };

  // Pinned memory cannot be swapped out, and is slow to take.
  static constexpr std::size_t kMostStagedBytes = 16 << 20;
  static constexpr std::size_t kPieceFloats = 1 << 20;

  const std::byte* fetch(const void* from, std::size_t bytes);
  // Waits and frees the pinned memory for more, but leaves what is borrowed on the card.
  void deliver();
  void recycle() noexcept;

  int card_;
  cudaStream_t stream_ = nullptr;
  bool is_busy_ = false;
  Arena on_card_{Allocation::Side::kCard};
  Arena pinned_{Allocation::Side::kHost};
  std::vector<std::function<void()>> deliveries_;
  std::vector<Allocation> retired_;
};

// Memory on the card that grows to the most that was asked of it.
class Buffer {
 public:
  // Keeps the contents only if it need not grow.
  template <typename T>
  T* reserve(Stream& stream, std::size_t count) {
    grow(stream, count * sizeof(T));
    return memory_.as<T>();
  }

 private:
  void grow(Stream& stream, std::size_t bytes);

  Allocation memory_;
};

}  // namespace kvfork::cuda
