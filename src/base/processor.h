// The two things that threads, rather than kernels, need of an instruction set.
#pragma once

#include <cstdint>

namespace kvfork {

// Tells the core that this thread is only polling.
inline void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// While it lives, the thread rounds to nearest and treats denormals as zeros, whatever mode the
// host program left it in. Results would otherwise depend on which thread took a task.
class FloatMode {
 public:
  FloatMode() : saved_(get()) { set(kMode); }
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;
  ~FloatMode() { set(saved_); }

 private:
#ifdef __x86_64__
  static constexpr std::uint64_t kMode = 0x9FC0;  // FTZ, DAZ, and every exception masked.
  static std::uint64_t get() { return __builtin_ia32_stmxcsr(); }
  static void set(std::uint64_t mode) { __builtin_ia32_ldmxcsr(mode); }
#elif defined(__aarch64__)
  static constexpr std::uint64_t kMode = 1 << 24;  // FZ
  static std::uint64_t get() {
    std::uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void set(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
  static constexpr std::uint64_t kMode = 0;
  static std::uint64_t get() { return 0; }
  static void set(std::uint64_t /*mode*/) {}
#endif

  std::uint64_t saved_;
};

}  // namespace kvfork
