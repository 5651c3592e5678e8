#include "tensor/element.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "tensor/quantised.h"

namespace kvfork {
namespace {

template <typename From, typename To, typename Function>
void transform(const void* from, void* to, std::size_t count, Function function) {
  const auto* source = static_cast<const From*>(from);
  auto* target = static_cast<To*>(to);
  for (std::size_t i = 0; i < count; ++i) target[i] = function(source[i]);
}

// Infinities and NaNs are the values whose exponent bits are all set.
template <typename Bits>
bool no_exponent_is_full(const void* data, std::size_t count, Bits exponent) {
  Bits full = 0;
  for (std::size_t i = 0; i < count; ++i) {
    Bits bits = 0;
    std::memcpy(&bits, static_cast<const std::byte*>(data) + i * sizeof bits, sizeof bits);
    full |= static_cast<Bits>(static_cast<Bits>(bits & exponent) == exponent);
  }
  return full == 0;
}

}  // namespace

std::size_t bytes_of(Element element, std::size_t count) {
  if (!is_quantised(element)) return count * size_of(element);
  const Quantisation& format = quantisation_of(element);
  return count / format.block_weights * format.block_bytes;
}

std::string_view name_of(Element element) {
  if (is_quantised(element)) return quantisation_of(element).name;
  if (element == Element::kFloat32) return "float32";
  return element == Element::kFloat16 ? "float16" : "bfloat16";
}

void convert(const void* from, Element from_type, void* to, Element to_type, std::size_t count) {
  using Half = std::uint16_t;
  if (from_type == to_type) {
    if (count > 0) std::memcpy(to, from, bytes_of(to_type, count));  // It takes no null pointers.
  } else if (to_type != Element::kFloat32 &&
             (to_type != Element::kBFloat16 || is_quantised(from_type))) {
    throw std::logic_error("there is no such conversion");
  } else if (is_quantised(from_type)) {
    for (std::size_t first = 0; first < count; first += kSpanWeights) {
      const std::size_t size = std::min(kSpanWeights, count - first);
      const auto* blocks = static_cast<const std::byte*>(from) + bytes_of(from_type, first);
      dequantise(from_type, decode_span(from_type, blocks, size), size,
                 static_cast<float*>(to) + first);
    }
  } else if (from_type == Element::kFloat32) {
    transform<float, Half>(from, to, count, [](float x) { return to_bfloat16(x); });
  } else if (from_type == Element::kBFloat16) {
    transform<Half, float>(from, to, count, [](Half x) { return from_bfloat16(x); });
  } else if (to_type == Element::kFloat32) {
    transform<Half, float>(from, to, count, [](Half x) { return from_float16(x); });
  } else {
    transform<Half, Half>(from, to, count, [](Half x) { return to_bfloat16(from_float16(x)); });
  }
}

bool all_finite(const void* data, Element type, std::size_t count) {
  if (is_quantised(type)) {
    return has_finite_weights(type, static_cast<const std::byte*>(data), count);
  }
  if (type == Element::kFloat32) return no_exponent_is_full<std::uint32_t>(data, count, 0x7F800000);
  return no_exponent_is_full<std::uint16_t>(data, count,
                                            type == Element::kFloat16 ? 0x7C00 : 0x7F80);
}

}  // namespace kvfork
