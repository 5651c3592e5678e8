// AddressSanitizer's interface. The stand-in itself is compiled without it, for speed, so each of
// these is null unless the program that it is linked into has the sanitizer.
#pragma once

#include <cstddef>

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
#pragma GCC visibility push(default)
extern "C" {
[[gnu::weak]] void __asan_poison_memory_region(const volatile void* address, std::size_t size);
[[gnu::weak]] void __asan_unpoison_memory_region(const volatile void* address, std::size_t size);
[[gnu::weak]] const char* __asan_locate_address(void* address, char* name, std::size_t name_size,
                                                void** region, std::size_t* region_size);
[[gnu::weak]] void __sanitizer_start_switch_fiber(void** fake_stack, const void* bottom,
                                                  std::size_t size);
[[gnu::weak]] void __sanitizer_finish_switch_fiber(void* fake_stack, const void** old_bottom,
                                                   std::size_t* old_size);
[[gnu::weak]] void __sanitizer_symbolize_pc(void* address, const char* format, char* out,
                                            std::size_t out_size);
[[gnu::weak]] void __sanitizer_print_stack_trace();
}
#pragma GCC visibility pop
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
