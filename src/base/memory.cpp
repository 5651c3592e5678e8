#include "base/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <utility>

#include "base/arithmetic.h"
#include "base/text.h"
#include "kvfork/error.h"

namespace kvfork {
namespace {

constexpr std::size_t kHugePageBytes = 2 << 20;

std::size_t system_page_bytes() { return sysconf(_SC_PAGESIZE); }

}  // namespace

Memory::Memory(std::size_t bytes) : size_(round_up(bytes, system_page_bytes())) {
  if (size_ == 0) return;
  // Huge pages need aligned addresses, so map more and cut both ends.
  const std::size_t slack = size_ >= kHugePageBytes ? kHugePageBytes : 0;
  void* const mapped = mmap(nullptr, size_ + slack, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapped == MAP_FAILED) {
    throw OutOfMemory(concat("The system refused ", format_bytes(bytes), " of memory. Lower the ",
                             "memory budget, choose a smaller model, or raise ulimit -v."));
  }
  data_ = static_cast<std::byte*>(mapped);
  if (slack == 0) return;

  const auto address = reinterpret_cast<std::uintptr_t>(mapped);
  const std::size_t before = round_up(address, kHugePageBytes) - address;
  data_ += before;
  if (before > 0) munmap(mapped, before);
  munmap(data_ + size_, slack - before);
#ifdef MADV_HUGEPAGE
  madvise(data_, size_, MADV_HUGEPAGE);
#endif
}

Memory::Memory(Memory&& other) noexcept
    : data_(std::exchange(other.data_, nullptr)), size_(std::exchange(other.size_, 0)) {}

Memory& Memory::operator=(Memory&& other) noexcept {
  std::swap(data_, other.data_);
  std::swap(size_, other.size_);
  return *this;
}

Memory::~Memory() {
  if (data_ != nullptr) munmap(data_, size_);
}

void Memory::discard(std::size_t offset, std::size_t bytes) {
  const std::size_t first = round_up(offset, system_page_bytes());
  const std::size_t end = (offset + bytes) / system_page_bytes() * system_page_bytes();
#ifdef __linux__
  constexpr int kAdvice = MADV_DONTNEED;  // After MADV_FREE, they would still count as resident.
#else
  constexpr int kAdvice = MADV_FREE;
#endif
  if (first < end) madvise(data_ + first, end - first, kAdvice);
}

}  // namespace kvfork
