#include "report.h"

#include <cstdio>
#include <cstdlib>

#include "sanitizer.h"
#include "stand_in/controls.h"

namespace kvfork::stand_in {

void report(const std::string& fault) {
  std::fprintf(stderr, "CUDA stand-in: %s\n", fault.c_str());
  if (__sanitizer_print_stack_trace != nullptr) __sanitizer_print_stack_trace();
  std::abort();
}

std::string kernel_name(const void* kernel) {
  char name[1024];
  if (__sanitizer_symbolize_pc == nullptr) {
    std::snprintf(name, sizeof(name), "kernel %p", kernel);
  } else {
    // It takes a return address, and so looks a little before the one that it is given.
    __sanitizer_symbolize_pc(static_cast<char*>(const_cast<void*>(kernel)) + 4, "%f", name,
                             sizeof(name));
  }
  return name;
}

}  // namespace kvfork::stand_in
