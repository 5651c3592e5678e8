// A stack to run on, and a switch between stacks that costs no system call.
#pragma once

#include <cstddef>

namespace kvfork::stand_in {

class Fiber {
 public:
  // The stack of whichever thread switches away from it.
  Fiber() = default;
  // A new stack, which lasts as long as the process. `entry` must never return.
  explicit Fiber(void (*entry)());
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;

  // Called on this fiber. Returns when another switches back to it.
  void switch_to(Fiber& next);

 private:
  static void start();
  static void finish_switch(void* fake_stack);

  void (*entry_)() = nullptr;
  void* stack_pointer_ = nullptr;
  const void* bottom_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace kvfork::stand_in
