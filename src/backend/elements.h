// The number formats that every backend keeps things in.
#pragma once

#include <algorithm>

#include "backend/operands.h"

namespace kvfork {

// Of keys and values.
constexpr Element state_element_of(Precision precision) {
  return precision == Precision::kFloat32 ? Element::kFloat32 : Element::kBFloat16;
}

// Of a matrix that is not quantised. It is never wider than the checkpoint's, unless the parts
// differ.
inline Element stored_element(const MatrixSource& source, Precision precision) {
  if (precision != Precision::kFloat32 && !source.lookup_only) return Element::kBFloat16;
  const Element first = source.parts.front()->element();
  const auto agrees = [&](const auto& part) { return part->element() == first; };
  return std::ranges::all_of(source.parts, agrees) ? first : Element::kFloat32;
}

}  // namespace kvfork
