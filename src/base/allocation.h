// Any allocation may fail. So whatever changes shared state allocates first and changes it after,
// and whatever undoes, ends or releases allocates nothing.
#pragma once

#include <algorithm>
#include <cstddef>
#include <exception>
#include <vector>

namespace kvfork {

// The next `count` elements can then be added without fail. Unlike reserve(), it is amortised.
template <typename T>
void make_room(std::vector<T>& vector, std::size_t count = 1) {
  const std::size_t size = vector.size() + count;
  if (size > vector.capacity()) vector.reserve(std::max(size, 2 * vector.capacity()));
}

// Throws the OutOfMemory that stands for std::bad_alloc. It was made in advance.
[[noreturn]] void throw_out_of_memory();
// In a handler: the exception, or that OutOfMemory in place of std::bad_alloc.
std::exception_ptr current_error() noexcept;

// For a new thread. In a process that loaded the C++ library late, as Python does, a thread's first
// exception needs memory of its own, and the process ends if there is none by then.
void prepare_to_throw() noexcept;

}  // namespace kvfork
