// Rows of numbers on the host, and their way into a backend.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "support/dice.h"
#include "tensor/tensor_source.h"

namespace kvfork::testing {

using Table = std::vector<std::vector<float>>;

// Unlike floats, these tell +0 from -0.
using Bits = std::vector<std::uint32_t>;
Bits bits_of(std::span<const float> numbers);

Table random_table(Dice& dice, std::size_t rows, std::size_t columns, float spread = 1,
                   float centre = 0);

// The same numbers, each moved to one nearby that `element` can hold.
Table held_as(Element element, Table table);

// A checkpoint's tensor with these rows, or with them as its columns.
std::shared_ptr<const TensorSource> tensor_of(const Table& table,
                                              Element element = Element::kFloat32,
                                              bool transposed = false, std::string name = "weight");

}  // namespace kvfork::testing
