// Memory on the cards, and pinned memory on the host.
#pragma once

#include <cstddef>
#include <map>

namespace kvfork::stand_in {

// Bytes that are a NaN in every float format, and -1 as an integer.
inline constexpr int kUnwritten = 0xFF;

// A block of exactly this size, so that AddressSanitizer sees any overrun, and unwritten.
std::byte* allocate_unwritten(std::size_t size, std::size_t alignment);

class Memory {
 public:
  // An owner is a card's index, or one of these.
  static constexpr int kPinned = -1;
  static constexpr int kNobody = -2;

  void* allocate(int owner, std::size_t size);
  void release(void* start);

  // The owner of the allocation that holds all of these bytes.
  int owner(const void* address, std::size_t size) const;
  bool starts_allocation(const void* address) const;
  std::size_t bytes_of(int owner) const;
  std::size_t allocations() const { return allocations_.size(); }

  // A card's memory is poisoned except while that card works, so AddressSanitizer reports a touch
  // by host code or by another card.
  void set_accessible(int card, bool accessible) const;

  // Whether this is in the host's heap, stacks or globals. Only AddressSanitizer can tell.
  bool is_pageable(const void* address) const;

 private:
  struct Allocation {
    std::size_t size;
    int owner;
  };
  std::map<const std::byte*, Allocation> allocations_;
};

}  // namespace kvfork::stand_in
