// Checks that several jobs share, and the label that says which request of a call failed one.
#pragma once

#include <cstddef>
#include <exception>
#include <span>
#include <string>

#include "kvfork/error.h"
#include "sampler/reduction.h"

namespace kvfork {

// Throws unless a list of that many likeliest tokens can be made.
void check_top_count(std::size_t count, std::size_t vocab_size, const char* name);
// Throws unless the answer is one.
void check_answer(const Reduced& answer);
// Throws unless the caller's array has exactly this size.
void check_output(std::span<const float> out, std::size_t size);

// These two keep the error's class. A call of one request needs no label.
[[noreturn]] void rethrow_with_label(const std::exception_ptr& error, const std::string& label);
[[noreturn]] void rethrow_for_request(const std::exception_ptr& error, std::size_t index,
                                      std::size_t count);

template <typename Visit>
void for_each_request(std::size_t count, const Visit& visit) {
  for (std::size_t index = 0; index < count; ++index) {
    try {
      visit(index);
    } catch (const Error&) {
      rethrow_for_request(std::current_exception(), index, count);
    }
  }
}

}  // namespace kvfork
