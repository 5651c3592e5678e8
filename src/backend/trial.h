// Small, fixed computations that between them run each kernel of a backend, in each of its shapes.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "backend/backend.h"

namespace kvfork {

using BackendFactory = std::function<std::unique_ptr<Backend>()>;

struct Reading {
  std::string what;  // Such as "attention with heads of 72".
  std::vector<float> numbers;
  // Some of the first numbers again, by another schedule. They must have the very same bits.
  std::vector<float> again;
};

// The same readings, in the same order, from any backend.
std::vector<Reading> run_trials(const BackendFactory& open);

}  // namespace kvfork
