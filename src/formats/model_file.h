#pragma once

#include <string>
#include <string_view>

#include "formats/errors.h"
#include "formats/file.h"
#include "kvfork/error.h"

namespace kvfork {

// Opens a file of a model or adapter, refusing the stand-ins that a failed download leaves.
File open_model_file(const std::filesystem::path& path);
// All of such a file. Every fault is a ModelError, as is a size past the limit.
std::string read_model_file(const std::filesystem::path& path, std::size_t limit);

[[noreturn]] void refuse_model_file(std::string_view name, const FileError& error);
[[noreturn]] void refuse_model_file(std::string_view name, const FormatError& error);

// Runs `read`, and turns a fault of the file into a ModelError that names it and the way out.
template <typename Read>
auto reading_model_file(std::string_view name, const Read& read) {
  try {
    return read();
  } catch (const FileError& error) {
    refuse_model_file(name, error);
  } catch (const FormatError& error) {
    refuse_model_file(name, error);
  }
}

}  // namespace kvfork
