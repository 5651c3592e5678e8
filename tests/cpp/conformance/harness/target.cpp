#include "conformance/harness/target.h"

#include <cstdlib>

#include "kvfork/device.h"

namespace kvfork::testing {
namespace {

constexpr const char* kIsaVariable = "KVFORK_ISA";

std::vector<Target> find_targets() {
  std::vector<Target> found;
  for (const std::string& isa : supported_isas()) {
    for (const char* dtype : {"float32", "bfloat16", "int8"}) {
      found.push_back({.isa = isa, .dtype = dtype});
    }
  }
  for (const auto& device : devices()) {
    if (device.name == "cpu" || !device.problem.empty()) continue;
    const bool is_stand_in = device.description.find("stand-in") != std::string::npos;
    for (const char* dtype : {"float32", "bfloat16"}) {
      found.push_back({.device = device.name, .dtype = dtype, .is_stand_in = is_stand_in});
    }
  }
  return found;
}

}  // namespace

std::string Target::name() const {
  std::string place = isa.empty() ? device : isa;
  std::erase(place, ':');
  return place + "_" + dtype;
}

ModelOptions Target::options(std::size_t threads) const {
  return {.dtype = dtype, .device = device, .threads = threads};
}

const std::vector<Target>& targets() {
  static const std::vector<Target> found = find_targets();
  return found;
}

ForcedIsa::ForcedIsa(const std::string& isa) {
  if (const char* outer = std::getenv(kIsaVariable)) outer_ = outer;
  if (!isa.empty()) setenv(kIsaVariable, isa.c_str(), 1);
}

ForcedIsa::~ForcedIsa() { setenv(kIsaVariable, outer_.c_str(), 1); }

}  // namespace kvfork::testing
