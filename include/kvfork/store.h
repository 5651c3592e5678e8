// Prefix files and the folder that keeps them. Nothing here needs a model.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "kvfork/types.h"

namespace kvfork {

// What a prefix file says of itself.
struct PrefixFileInfo {
  std::filesystem::path path;
  std::uint64_t bytes = 0;
  std::chrono::system_clock::time_point last_used;
  // When not empty, why the file cannot be read; the fields below are then unset.
  std::string problem;

  std::string model;  // ModelOptions::name, for people to read.
  std::string fingerprint;
  std::string dtype;
  std::string isa;
  std::vector<Token> tokens;
  std::string annotation;
};

// Reads and checks a file's header and tokens. Throws PrefixError.
PrefixFileInfo inspect_prefix_file(const std::filesystem::path& file);

// Checks every byte of a file. Throws PrefixError.
void verify_prefix_file(const std::filesystem::path& file, const Watcher& watcher = {});

// The files that the store in `folder` wrote, the most recently used first.
std::vector<PrefixFileInfo> list_store(const std::filesystem::path& folder);

// Deletes one of those files, given its name, and says whether it was there. Throws PrefixError
// for a file that the store did not write.
bool remove_from_store(const std::filesystem::path& folder, const std::string& name);

}  // namespace kvfork
