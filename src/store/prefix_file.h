// A prefix on disk: a safetensors file, specified in docs/prefix-files.md. Every fault is a
// PrefixError of the fitting kind.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "formats/file.h"
#include "kvfork/types.h"
#include "tensor/token_states.h"

namespace kvfork {

// States are checksummed, and best read, in blocks of this many tokens.
inline constexpr std::size_t kFileBlockTokens = 32;

// What made a prefix's states.
struct Provenance {
  std::string model;  // For people to read; never compared.
  // States are of use only where these four agree, and dtype().
  StateShape shape;
  std::uint64_t weights = 0;
  std::uint64_t settings = 0;
  std::uint64_t tokenizer = 0;
  std::string isa;  // The code path, for people to read.
  // They have the bits that this process would compute only where these two agree as well.
  std::string family;
  std::uint32_t numerics = 0;
  // The products' number format, where it is not that of the keys. Otherwise empty.
  std::string products;

  std::string dtype() const;
  // One hash of the weights, settings and tokenizer.
  std::string fingerprint() const;
  // What keeps `other`'s states from serving here, in words such as "weights". Empty if nothing.
  std::vector<std::string> differences(const Provenance& other) const;
  bool same_bits(const Provenance& other) const;
};

struct PrefixHeader {
  Provenance provenance;
  std::vector<Token> tokens;  // Never empty. Ids are kNoToken or more.
  // Whether running `tokens` through the model gives exactly these states. Not so for imported
  // keys, input vectors, or states that another code path began.
  bool reproducible = true;
  std::size_t first_hidden = 0;  // Earlier hidden states are zeros.
  std::string annotation;
  std::vector<std::size_t> snapshots;  // The positions of a hybrid's, ascending.
};

// Fills `out` with the states of `count` tokens, from position `first` on.
using StateReader = std::function<void(std::size_t first, std::size_t count, TokenStates& out)>;
// Fills `out` with the snapshot of that index in the header.
using SnapshotReader = std::function<void(std::size_t index, std::span<float> out)>;

// Throws if `file` holds anything but a prefix file.
void check_replaceable(const std::filesystem::path& file);

// Streams a prefix to `file`, one block at a time, and replaces a prefix file there atomically and
// durably. If `states` throws, nothing is left behind.
void write_prefix_file(const std::filesystem::path& file, const PrefixHeader& header,
                       const StateReader& states, const SnapshotReader& snapshots = {});

// An open file whose header and tokens have been checked. It stays readable if it is replaced or
// deleted.
class PrefixFile {
 public:
  explicit PrefixFile(const std::filesystem::path& file);
  PrefixFile(PrefixFile&&) noexcept;
  PrefixFile& operator=(PrefixFile&&) noexcept;
  ~PrefixFile();

  const std::filesystem::path& path() const;
  const PrefixHeader& header() const;
  // The name under which a store wrote it. Empty for a file that was saved by name.
  const std::string& stored_as() const;
  // As it was when the file was opened.
  const FileStatus& status() const;

  // A StateReader that checks the blocks it touches, and that they are finite. Any number of
  // threads may read at once.
  void read(std::size_t first, std::size_t count, TokenStates& out) const;
  // The same for the snapshot at that position. False if it has none there.
  bool read_snapshot(std::size_t position, std::vector<float>& out) const;

 private:
  struct Data;
  std::unique_ptr<Data> data_;
};

}  // namespace kvfork
