// Checks that several jobs share, and the label that says which row of a call failed one.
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

// These two keep the error's class. A call of one row needs no label.
[[noreturn]] void rethrow_with_label(const std::exception_ptr& error, const std::string& label);
[[noreturn]] void rethrow_for_row(const std::exception_ptr& error, std::size_t row,
                                  std::size_t rows);

template <typename Visit>
void for_each_row(std::size_t rows, const Visit& visit) {
  for (std::size_t row = 0; row < rows; ++row) {
    try {
      visit(row);
    } catch (const Error&) {
      rethrow_for_row(std::current_exception(), row, rows);
    }
  }
}

}  // namespace kvfork
