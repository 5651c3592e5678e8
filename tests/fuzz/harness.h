// What the fuzzers share. An input's first byte says what the rest is taken for.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kvfork/error.h"

namespace kvfork::fuzz {

// Each fuzzer defines these two. Every seed must be accepted, or the fuzzer would try only the
// first refusal.
std::vector<std::string> seeds();
bool accepts(char kind, std::string_view bytes);

// Ends the run with a finding.
void require(bool holds, std::string_view promise);
// A message must be short, and safe to print whatever the file held.
void check_message(const Error& error);

// Whether `read` returns. A Refusal is the one other way in which it may end.
template <typename Refusal, typename Read>
bool returns(const Read& read) {
  try {
    read();
    return true;
  } catch (const Refusal& refusal) {
    check_message(refusal);
    return false;
  }
}

// A path in a folder that lasts as long as the process.
std::filesystem::path scratch(std::string_view name);

// Few mutations of a safetensors file leave its length and offsets true, so it is also fuzzed in a
// loose form: the header's JSON, a zero byte, and the data.
std::string loosen(std::string_view file);
// Makes the length, the offsets and the file's size agree with the shapes, where that is possible.
std::optional<std::string> tighten(std::string_view loose);

}  // namespace kvfork::fuzz
