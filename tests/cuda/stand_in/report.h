#pragma once

#include <string>

namespace kvfork::stand_in {

// Ends the process over something that CUDA leaves undefined.
[[noreturn]] void report(const std::string& fault);

}  // namespace kvfork::stand_in
