#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "formats/file.h"
#include "formats/safetensors.h"
#include "tensor/tensor_source.h"

namespace kvfork {

// A tensor in a weight file, which hashes its rows as they are read. Every fault is a ModelError.
class FileTensor final : public TensorSource {
 public:
  struct Origin {
    std::filesystem::path path;
    File file;
    std::uint64_t data_start = 0;
  };

  // What has been read so far. A row counts once, however often it is read.
  struct Tally {
    std::uint64_t digest = 0;  // A sum over rows, so that their order is of no account.
    std::size_t bytes = 0;
  };

  // Every tensor of a safetensors file, whatever its dtype.
  static std::vector<std::shared_ptr<const FileTensor>> open_all(const std::filesystem::path& file);

  FileTensor(std::shared_ptr<const Origin> origin, TensorEntry entry,
             std::optional<Element> element);

  const std::string& name() const override { return entry_.name; }
  // Throws for a dtype that is not an Element.
  Element element() const override;
  const std::vector<std::size_t>& shape() const override { return entry_.shape; }
  void read_rows(std::size_t first, std::size_t count, void* out) const override;
  // The same in any dtype, where all of a tensor's reads take `row_bytes` for a row.
  void read_runs(std::size_t first, std::size_t count, std::size_t row_bytes, void* out) const;

  const std::filesystem::path& path() const { return origin_->path; }
  const std::string& dtype() const { return entry_.dtype; }
  Tally tally() const;
  // Compares dtypes, shapes and bytes, and tallies nothing.
  bool equals(const FileTensor& other) const;

 private:
  void read_bytes(std::uint64_t offset, std::span<std::byte> out) const;
  void tally_rows(std::size_t first, std::span<const std::uint64_t> hashes,
                  std::size_t row_bytes) const;

  std::shared_ptr<const Origin> origin_;
  TensorEntry entry_;
  std::optional<Element> element_;
  std::uint64_t seed_;  // Stands for the name, dtype and shape in every row's hash.

  mutable std::mutex mutex_;
  mutable std::vector<bool> tallied_rows_;
  mutable Tally tally_;
};

}  // namespace kvfork
