#include "backend/formats.h"

#include <algorithm>

namespace kvfork {

std::optional<Formats> formats_of(std::string_view dtype) {
  if (dtype == "float32")
    return {{WeightFormat::kAsStored, Arithmetic::kFloat32, Element::kFloat32}};
  if (dtype == "bfloat16")
    return {{WeightFormat::kBFloat16, Arithmetic::kBFloat16, Element::kBFloat16}};
  if (dtype == "int8") return {{WeightFormat::kInt8, Arithmetic::kInt8, Element::kBFloat16}};
  return std::nullopt;
}

Formats formats_of_quantised(std::string_view dtype) {
  Formats formats = formats_of(dtype == "auto" ? "int8" : dtype).value();
  formats.weights = WeightFormat::kAsStored;
  return formats;
}

Element stored_element(const MatrixSource& source, WeightFormat format) {
  if (format == WeightFormat::kBFloat16 && !source.is_exact) return Element::kBFloat16;
  const Element first = source.parts.front()->element();
  const auto agrees = [&](const auto& part) { return part->element() == first; };
  return std::ranges::all_of(source.parts, agrees) ? first : Element::kFloat32;
}

}  // namespace kvfork
