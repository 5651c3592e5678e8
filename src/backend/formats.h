// The three number formats of a loaded model. Sums, norms, softmax and logits are always float32.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string_view>

#include "backend/operands.h"

namespace kvfork {

// How matrices are kept.
enum class WeightFormat : std::uint8_t { kAsStored, kBFloat16, kInt8 };

// What the inputs of a product are rounded to.
enum class Arithmetic : std::uint8_t { kFloat32, kBFloat16, kInt8 };

// float32 arithmetic widens any weights. The others need weights of their own kind, or for int8
// quantised ones. Failing that, a matrix that is all bfloat16 takes its own, and any other float32.
struct Formats {
  WeightFormat weights = WeightFormat::kAsStored;
  Arithmetic arithmetic = Arithmetic::kFloat32;
  // Of keys and values, and so of attention's products: float32 or bfloat16.
  Element state = Element::kFloat32;

  std::strong_ordering operator<=>(const Formats&) const = default;
};

// What "float32", "bfloat16" and "int8" stand for. Nothing for another name.
std::optional<Formats> formats_of(std::string_view dtype);

// What "auto", "float32" and "bfloat16" stand for where weights are quantised, and so stay as
// stored.
Formats formats_of_quantised(std::string_view dtype);

// Of a matrix that is not quantised. It is never wider than the checkpoint's, unless the parts
// differ.
Element stored_element(const MatrixSource& source, WeightFormat format);

}  // namespace kvfork
