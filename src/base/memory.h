#pragma once

#include <cstddef>

namespace kvfork {

// Zeroed, page-aligned memory that costs nothing until it is touched. Large blocks ask for huge
// pages, without which streaming weights is bound by address translation.
class Memory {
 public:
  Memory() = default;
  // Throws OutOfMemory.
  explicit Memory(std::size_t bytes);
  Memory(Memory&& other) noexcept;
  Memory& operator=(Memory&& other) noexcept;
  ~Memory();

  std::byte* data() const { return data_; }
  std::size_t size() const { return size_; }

  // Gives the whole pages of a range back to the system. Until each is next written, it holds
  // either its old bytes or zeros.
  void discard(std::size_t offset, std::size_t bytes);

 private:
  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
};

// Working memory that only grows. Its contents do not survive growing.
template <typename T>
class Scratch {
 public:
  T* reserve(std::size_t count) {
    if (count * sizeof(T) > memory_.size()) {
      memory_ = Memory();
      memory_ = Memory(count * sizeof(T) * 5 / 4);
    }
    return data();
  }

  T* data() const { return reinterpret_cast<T*>(memory_.data()); }

 private:
  Memory memory_;
};

}  // namespace kvfork
