#include "fiber.h"

#include <sys/mman.h>

#include "report.h"
#include "sanitizer.h"

// Pushes the registers that a callee must keep, stores the stack pointer, and pops another stack's.
extern "C" void kvfork_switch_stack(void** save, void* load);

#if defined(__x86_64__)
asm(R"(
  .pushsection .text
  .type kvfork_switch_stack, @function
kvfork_switch_stack:
  .irp name, rbp, rbx, r12, r13, r14, r15
  push %\name
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp name, r15, r14, r13, r12, rbx, rbp
  pop %\name
  .endr
  ret
  .popsection
)");
constexpr int kFrameWords = 8;  // With a null return address, which aligns and ends the stack.
constexpr int kResumeWord = 6;
#elif defined(__aarch64__)
asm(R"(
  .pushsection .text
  .balign 4
  .type kvfork_switch_stack, %function
kvfork_switch_stack:
  .irp name, x19, x20, x21, x22, x23, x24, x25, x26, x27, x28, d8, d9, d10, d11, d12, d13, d14, d15
  str \name, [sp, -16]!
  .endr
  stp x29, x30, [sp, -16]!
  mov x2, sp
  str x2, [x0]
  mov sp, x1
  ldp x29, x30, [sp], 16
  .irp name, d15, d14, d13, d12, d11, d10, d9, d8, x28, x27, x26, x25, x24, x23, x22, x21, x20, x19
  ldr \name, [sp], 16
  .endr
  ret
  .popsection
)");
constexpr int kFrameWords = 38;
constexpr int kResumeWord = 1;
#else
#error "The CUDA stand-in runs on x86-64 and 64-bit Arm"
#endif

namespace kvfork::stand_in {
namespace {

constexpr std::size_t kStackSize = std::size_t{256} << 10;
constexpr std::size_t kGuardSize = std::size_t{64} << 10;

// The two ends of the switch that is under way.
Fiber* leaving = nullptr;
Fiber* arriving = nullptr;

}  // namespace

Fiber::Fiber(void (*entry)()) : entry_(entry), size_(kStackSize) {
  void* mapping = mmap(nullptr, kGuardSize + kStackSize, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED || mprotect(mapping, kGuardSize, PROT_NONE) != 0) {
    report("no memory for a thread's stack");
  }
  std::byte* bottom = static_cast<std::byte*>(mapping) + kGuardSize;
  bottom_ = bottom;

  // Stacks whose tops are all page-aligned would compete for the same few sets of the cache.
  static std::size_t made = 0;
  void** frame = reinterpret_cast<void**>(bottom + kStackSize - made++ % 32 * 576) - kFrameWords;
  frame[kResumeWord] = reinterpret_cast<void*>(&start);
  stack_pointer_ = static_cast<void*>(frame);
}

void Fiber::switch_to(Fiber& next) {
  leaving = this;
  arriving = &next;
  void* fake_stack = nullptr;
  if (__sanitizer_start_switch_fiber != nullptr) {
    __sanitizer_start_switch_fiber(&fake_stack, next.bottom_, next.size_);
  }
  kvfork_switch_stack(&stack_pointer_, next.stack_pointer_);
  finish_switch(fake_stack);
}

void Fiber::start() {
  finish_switch(nullptr);
  arriving->entry_();
}

// This is also how the extent of a thread's own stack is learned.
void Fiber::finish_switch(void* fake_stack) {
  if (__sanitizer_finish_switch_fiber != nullptr) {
    __sanitizer_finish_switch_fiber(fake_stack, &leaving->bottom_, &leaving->size_);
  }
}

}  // namespace kvfork::stand_in
