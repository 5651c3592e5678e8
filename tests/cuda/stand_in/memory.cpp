#include "memory.h"

#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "report.h"
#include "sanitizer.h"

namespace kvfork::stand_in {

std::byte* allocate_unwritten(std::size_t size, std::size_t alignment) {
  void* start = nullptr;
  if (posix_memalign(&start, alignment, size) != 0) report("the host is out of memory");
  return static_cast<std::byte*>(std::memset(start, kUnwritten, size));
}

void* Memory::allocate(int owner, std::size_t size) {
  std::byte* start = allocate_unwritten(size, 256);
  allocations_[start] = {size, owner};
  if (owner != kPinned && __asan_poison_memory_region != nullptr) {
    __asan_poison_memory_region(start, size);
  }
  return start;
}

void Memory::release(void* start) {
  allocations_.erase(static_cast<std::byte*>(start));
  std::free(start);
}

int Memory::owner(const void* address, std::size_t size) const {
  const auto* first = static_cast<const std::byte*>(address);
  const auto after = allocations_.upper_bound(first);
  if (after == allocations_.begin()) return kNobody;
  const auto& [start, allocation] = *std::prev(after);
  const auto offset = static_cast<std::size_t>(first - start);
  return offset <= allocation.size && size <= allocation.size - offset ? allocation.owner : kNobody;
}

bool Memory::starts_allocation(const void* address) const {
  return allocations_.contains(static_cast<const std::byte*>(address));
}

std::size_t Memory::bytes_of(int owner) const {
  std::size_t bytes = 0;
  for (const auto& [start, allocation] : allocations_) {
    if (allocation.owner == owner) bytes += allocation.size;
  }
  return bytes;
}

void Memory::set_accessible(int card, bool accessible) const {
  const auto mark = accessible ? __asan_unpoison_memory_region : __asan_poison_memory_region;
  if (mark == nullptr) return;
  for (const auto& [start, allocation] : allocations_) {
    if (allocation.owner == card) mark(start, allocation.size);
  }
}

bool Memory::is_pageable(const void* address) const {
  const auto number = reinterpret_cast<std::uintptr_t>(address);
  const bool plausible = number >> 40 != 0 && number >> 48 == 0;
  if (__asan_locate_address == nullptr || !plausible || owner(address, 0) != kNobody) return false;
  void* region = nullptr;
  std::size_t size = 0;
  char name[1];
  __asan_locate_address(const_cast<void*>(address), name, sizeof(name), &region, &size);
  return number - reinterpret_cast<std::uintptr_t>(region) < size;
}

}  // namespace kvfork::stand_in
