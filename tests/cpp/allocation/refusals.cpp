#include "allocation/refusals.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <new>

namespace kvfork::testing {
namespace {

// Relaxed, so that they order nothing and ThreadSanitizer sees the engine's own races.
constexpr auto kRelaxed = std::memory_order_relaxed;
std::atomic<bool> is_armed = false;
std::atomic<Refusal::Kind> armed_kind;
std::atomic<std::int64_t> left_to_grant = 0;
std::atomic<std::size_t> blocks = 0;

bool refuses(bool is_mapping) {
  if (!is_armed.load(kRelaxed)) return false;
  const Refusal::Kind kind = armed_kind.load(kRelaxed);
  if (kind == Refusal::Kind::kOfMappings && !is_mapping) return false;
  const std::int64_t left = left_to_grant.fetch_sub(1, kRelaxed);
  return kind == Refusal::Kind::kOnce ? left == 0 : left <= 0;
}

void* allocate_or_null(std::size_t bytes, std::size_t alignment) {
  void* block = nullptr;
  if (refuses(/*is_mapping=*/false) ||
      posix_memalign(&block, std::max(alignment, alignof(std::max_align_t)), bytes) != 0) {
    return nullptr;
  }
  blocks.fetch_add(1, kRelaxed);
  return block;
}

void* allocate(std::size_t bytes, std::align_val_t alignment = {}) {
  void* const block = allocate_or_null(bytes, static_cast<std::size_t>(alignment));
  if (block == nullptr) throw std::bad_alloc();
  return block;
}

void deallocate(void* block) {
  if (block != nullptr) blocks.fetch_sub(1, kRelaxed);
  std::free(block);
}

}  // namespace

Refusal::Refusal(Kind kind, std::int64_t granted) {
  armed_kind = kind;
  left_to_grant = granted;
  is_armed = true;
}

Refusal::~Refusal() { is_armed = false; }
bool Refusal::has_happened() { return left_to_grant < 0; }
std::size_t live_blocks() { return blocks; }

}  // namespace kvfork::testing

using kvfork::testing::allocate;
using kvfork::testing::allocate_or_null;
using kvfork::testing::deallocate;

// Each form is spelled out, because a sanitizer's own would not forward to these.
#pragma GCC visibility push(default)
void* operator new(std::size_t bytes) { return allocate(bytes); }
void* operator new[](std::size_t bytes) { return allocate(bytes); }
void* operator new(std::size_t bytes, std::align_val_t to) { return allocate(bytes, to); }
void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept {
  return allocate_or_null(bytes, 1);
}
void operator delete(void* block) noexcept { deallocate(block); }
void operator delete(void* block, std::size_t) noexcept { deallocate(block); }
void operator delete[](void* block) noexcept { deallocate(block); }
void operator delete[](void* block, std::size_t) noexcept { deallocate(block); }
void operator delete(void* block, std::align_val_t) noexcept { deallocate(block); }
void operator delete(void* block, std::size_t, std::align_val_t) noexcept { deallocate(block); }
#pragma GCC visibility pop

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker's names.
extern "C" decltype(mmap) __real_mmap;
extern "C" void* __wrap_mmap(void* at, std::size_t bytes, int access, int flags, int file,
                             off_t offset) {
  if (!kvfork::testing::refuses(/*is_mapping=*/true)) {
    return __real_mmap(at, bytes, access, flags, file, offset);
  }
  errno = ENOMEM;
  return MAP_FAILED;
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
