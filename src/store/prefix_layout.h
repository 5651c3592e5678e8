// The bytes of a prefix file, as docs/prefix-files.md specifies them. Faults are FileErrors and
// FormatErrors, which name no file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "formats/file.h"
#include "store/prefix_description.h"
#include "store/prefix_file.h"

namespace kvfork {

// The format that a file claims, or nothing if it is not a prefix file. Throws for one whose first
// bytes are damaged.
std::optional<std::uint32_t> claimed_format(const File& file);

// Whether the file starts, to the byte, as every format does.
bool has_signature(const File& file);

// The tokens of a file that is said to have `count`, unchecked.
std::vector<Token> peek_tokens(const File& file, std::size_t count);

// All that a file holds but the states, and the place of those.
class PrefixLayout {
 public:
  // Plans a file. Throws for a prefix past the format's limits.
  PrefixLayout(PrefixHeader header, std::string stored_as);
  // Reads and checks a file that claims a format up to kPrefixFormat.
  explicit PrefixLayout(const File& file);

  const PrefixHeader& header() const { return header_; }
  const std::string& stored_as() const { return stored_as_; }
  std::uint64_t file_bytes() const { return annotation_at_ + header_.annotation.size(); }
  std::size_t block_tokens(std::size_t block) const;

  void write(const File& file, const StateReader& states, const SnapshotReader& snapshots);
  // Reads and checks one block, into the tokens of `out` from `at` on.
  void read_block(const File& file, std::size_t block, TokenStates& out, std::size_t at) const;
  void read_snapshot(const File& file, std::size_t index, std::span<float> out) const;

 private:
  struct SnapshotEntry {
    std::uint32_t position = 0;
    std::uint32_t checksum = 0;
  };

  void write_snapshots(const File& file, const SnapshotReader& snapshots);
  void place_tensors(std::size_t tokens, std::size_t snapshots, std::size_t header_bytes);
  std::string encode_header(std::uint64_t checksum) const;
  std::uint64_t index_checksum(std::string header_bytes) const;

  PrefixHeader header_;
  std::string stored_as_;
  std::vector<std::uint64_t> block_checksums_;
  std::vector<SnapshotEntry> snapshot_index_;
  std::uint64_t checksums_at_ = 0;
  std::uint64_t tokens_at_ = 0;
  std::uint64_t snapshot_index_at_ = 0;
  std::uint64_t snapshots_at_ = 0;
  std::uint64_t states_at_ = 0;
  std::uint64_t annotation_at_ = 0;
};

}  // namespace kvfork
