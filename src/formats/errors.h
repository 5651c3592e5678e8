// The faults of a file, whatever it is for. Whoever opened the file knows the way out, and turns
// these into a ModelError or a PrefixError.
#pragma once

#include <string>
#include <system_error>

#include "kvfork/error.h"

namespace kvfork {

// The file system refused. The message is the bare reason, such as "Permission denied".
class FileError : public Error {
 public:
  using Error::Error;
  explicit FileError(std::error_code code) : Error(code.message()) {}
  explicit FileError(int error_number)
      : FileError(std::error_code(error_number, std::generic_category())) {}
};

// The bytes break their format's rules. The message is a clause, such as "it is cut short".
class FormatError : public Error {
 public:
  using Error::Error;
};

}  // namespace kvfork
