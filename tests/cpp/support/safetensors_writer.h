#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/safetensors.h"
#include "support/temp_folder.h"
#include "tensor/element.h"

namespace kvfork::testing {

// Builds a small safetensors file in memory.
class SafetensorsWriter {
 public:
  // Stores the values as float32, or rounds them to bfloat16.
  SafetensorsWriter& add(std::string name, std::vector<std::size_t> shape,
                         const std::vector<float>& values, Element element = Element::kFloat32) {
    std::string bytes(values.size() * size_of(element), '\0');
    if (!values.empty()) {
      convert(values.data(), Element::kFloat32, bytes.data(), element, values.size());
    }
    return add_bytes(std::move(name), dtype_of(element), std::move(shape), bytes);
  }

  // `dtype` is as the format spells it, such as "F16" or "BOOL".
  SafetensorsWriter& add_bytes(std::string name, std::string_view dtype,
                               std::vector<std::size_t> shape, std::string_view bytes) {
    header_.append(std::move(name), dtype, std::move(shape));
    data_ += bytes;
    if (data_.size() != header_.data_bytes()) {
      throw std::invalid_argument(header_.tensors.back().name + " does not fill its shape");
    }
    return *this;
  }

  std::string bytes() const { return header_.encode() + data_; }
  void write(const std::filesystem::path& file) const { write_file(file, bytes()); }

 private:
  SafetensorsHeader header_;
  std::string data_;
};

// A file with any text for its header, valid or not, and that many zeros for its data.
inline std::string safetensors_with_header(std::string_view json, std::size_t data_bytes = 0) {
  const std::uint64_t length = json.size();
  std::string bytes(sizeof length, '\0');
  std::memcpy(bytes.data(), &length, sizeof length);
  return bytes.append(json).append(data_bytes, '\0');
}

}  // namespace kvfork::testing
