#include "base/allocation.h"

#include <new>
#include <tuple>

#include "kvfork/error.h"

namespace kvfork {
namespace {

// Never destroyed: a model may outlive the program's statics.
const std::exception_ptr& refusal() {
  static const auto* const error = new std::exception_ptr(std::make_exception_ptr(OutOfMemory(
      "The system refused more memory. Ask for less in each call, or lower the memory budget.")));
  return *error;
}

[[maybe_unused]] const std::exception_ptr& made_at_start = refusal();

}  // namespace

void throw_out_of_memory() { std::rethrow_exception(refusal()); }

std::exception_ptr current_error() noexcept {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    return refusal();
  } catch (...) {
    return std::current_exception();
  }
}

void prepare_to_throw() noexcept { std::ignore = std::current_exception(); }

}  // namespace kvfork
