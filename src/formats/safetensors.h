// The safetensors container: a little-endian 64-bit length, that many bytes of JSON, then the data.
// A fault in the bytes is a FormatError.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/file.h"
#include "tensor/element.h"

namespace kvfork {

// The format's own limit.
inline constexpr std::size_t kMaxSafetensorsHeaderBytes = 100'000'000;

struct TensorEntry {
  std::string name;
  std::string dtype;  // As the format spells it: "F32", "BF16", "BOOL", ...
  std::vector<std::size_t> shape;
  std::uint64_t offset = 0;  // From the end of the header.
  std::uint64_t bytes = 0;

  bool operator==(const TensorEntry&) const = default;
};

struct SafetensorsHeader {
  std::vector<std::pair<std::string, std::string>> metadata;
  // In the order of their data, which they fill with no gap or overlap.
  std::vector<TensorEntry> tensors;

  // Takes what read_header_bytes() returns. A dtype that is unknown here has its place checked, but
  // not its size.
  static SafetensorsHeader parse(std::string_view bytes);
  // The length and then the JSON, with the metadata first and in order, and spaces that bring the
  // data to a multiple of `alignment`.
  std::string encode(std::size_t alignment = 8) const;

  // Places a tensor after the others.
  void append(std::string name, std::string_view dtype, std::vector<std::size_t> shape);

  std::uint64_t data_bytes() const;
  // Throws unless `file` ends where the data does.
  void check_size(const File& file, std::size_t header_bytes) const;
};

// Everything before the data: the length, and up to `limit` bytes of JSON.
std::string read_header_bytes(const File& file, std::size_t limit = kMaxSafetensorsHeaderBytes);

std::string_view dtype_of(Element element);
std::optional<Element> element_of(std::string_view dtype);

}  // namespace kvfork
