#pragma once

#include <string>
#include <vector>

namespace kvfork {

struct Device {
  // What ModelOptions::device takes: "cpu" or "cuda:0". Plain "cuda" if no card was found.
  std::string name;
  std::string description;
  // Why it cannot be used, and the way out. Empty if it can.
  std::string problem;
};

// The processor, and then the GPUs. Each of those gets its self-check, the first time.
std::vector<Device> devices();

}  // namespace kvfork
