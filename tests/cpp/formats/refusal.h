#pragma once

#include <functional>
#include <string>

#include "kvfork/error.h"

namespace kvfork::testing {

// The message of the ModelError that `action` throws.
inline std::string model_refusal(const std::function<void()>& action) {
  try {
    action();
  } catch (const ModelError& error) {
    return error.what();
  }
  return "(accepted)";
}

}  // namespace kvfork::testing
