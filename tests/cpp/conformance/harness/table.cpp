#include "conformance/harness/table.h"

#include <array>
#include <cstring>
#include <utility>

#include "kernels/fixtures.h"

namespace kvfork::testing {
namespace {

class HostTensor final : public TensorSource {
 public:
  HostTensor(const Table& table, Element element, bool transposed, std::string name)
      : name_(std::move(name)), element_(element), shape_{table.size(), table.front().size()} {
    const std::size_t height = shape_[0];
    const std::size_t width = shape_[1];
    bytes_.resize(height * width * size_of(element));
    for (std::size_t row = 0; row < height; ++row) {
      for (std::size_t column = 0; column < width; ++column) {
        kernels::store(table[row][column], element, bytes_.data(),
                       transposed ? column * height + row : row * width + column);
      }
    }
    if (transposed) shape_ = {width, height};
  }

  const std::string& name() const override { return name_; }
  Element element() const override { return element_; }
  const std::vector<std::size_t>& shape() const override { return shape_; }
  void read_rows(std::size_t first, std::size_t count, void* out) const override {
    const std::size_t row_bytes = columns() * size_of(element_);
    std::memcpy(out, &bytes_.at(first * row_bytes), count * row_bytes);
  }

 private:
  std::string name_;
  Element element_;
  std::vector<std::size_t> shape_;
  std::vector<std::byte> bytes_;
};

}  // namespace

Bits bits_of(std::span<const float> numbers) { return kernels::bits_of(numbers); }

Table random_table(Dice& dice, std::size_t rows, std::size_t columns, float spread, float centre) {
  Table table(rows);
  for (std::vector<float>& row : table) row = dice.floats(columns, spread, centre);
  return table;
}

Table held_as(Element element, Table table) {
  std::array<std::byte, sizeof(float)> stored{};
  for (std::vector<float>& row : table) {
    for (float& number : row) number = kernels::store(number, element, stored.data(), 0);
  }
  return table;
}

std::shared_ptr<const TensorSource> tensor_of(const Table& table, Element element, bool transposed,
                                              std::string name) {
  return std::make_shared<HostTensor>(table, element, transposed, std::move(name));
}

}  // namespace kvfork::testing
