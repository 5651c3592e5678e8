// Says which row of a call an error belongs to, and keeps the error's class.
#pragma once

#include <cstddef>
#include <exception>
#include <string>

#include "base/text.h"
#include "kvfork/error.h"

namespace kvfork {

[[noreturn]] inline void rethrow_with_label(const std::exception_ptr& error,
                                            const std::string& label) {
  try {
    std::rethrow_exception(error);
  } catch (const ContextOverflow& cause) {
    throw ContextOverflow(label + cause.what());
  } catch (const InputError& cause) {
    throw InputError(label + cause.what());
  } catch (const PrefixError& cause) {
    throw PrefixError(cause.kind(), label + cause.what());
  } catch (const OutOfMemory& cause) {
    throw OutOfMemory(label + cause.what());
  } catch (const ModelError& cause) {
    throw ModelError(label + cause.what());
  }
}

[[noreturn]] inline void rethrow_for_row(const std::exception_ptr& error, std::size_t row,
                                         std::size_t rows) {
  rethrow_with_label(error, rows > 1 ? concat("Row ", row, ": ") : "");
}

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
