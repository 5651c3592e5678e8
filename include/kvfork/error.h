// Every exception that kvfork throws on purpose. A message names the cause and the way out.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace kvfork {

class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// An argument is wrong. Nothing was computed for it.
class InputError : public Error {
 public:
  using Error::Error;
};

// A row has more tokens than the model has positions.
class ContextOverflow : public InputError {
 public:
  using InputError::InputError;
};

// The model's files are missing, damaged or unsupported, or its numbers left the finite range.
class ModelError : public Error {
 public:
  using Error::Error;
};

// The work does not fit the memory budget, or the machine.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

// A prefix cannot be saved, loaded or used.
class PrefixError : public Error {
 public:
  enum class Kind : std::uint8_t {
    kUnusable,  // Released, another model's, or lacking what the call needs.
    kIo,        // The file system refused.
    kDamaged,   // Cut short, or failing a checksum.
    kForeign,   // Not a prefix file.
    kNewer,     // In a format that a later release wrote.
    kMismatch,  // Intact, but made with other weights, settings, dtype or tokenizer.
  };

  PrefixError(Kind kind, const std::string& message) : Error(message), kind_(kind) {}

  Kind kind() const noexcept { return kind_; }

 private:
  Kind kind_;
};

}  // namespace kvfork
