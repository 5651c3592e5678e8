#include "tensor/quantised.h"

#include <bit>
#include <cstring>

namespace kvfork {
namespace {

using Table = std::array<std::uint8_t, 16>;

constexpr Table raised(const std::array<int, 16>& integers, int zero) {
  Table table{};
  for (std::size_t i = 0; i < table.size(); ++i) table[i] = integers[i] + zero;
  return table;
}

constexpr Table kNonLinear =
    raised({-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}, 128);
// Twice the values of a 4-bit float.
constexpr Table kSmallFloats =
    raised({0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}, 16);

// In Element's order.
constexpr auto kQuantisations = std::to_array<Quantisation>({
    {"Q4_0", 32, 18, Scaling::kHalves, false, 4, 4, 8, nullptr, 8, 0},
    {"Q4_1", 32, 20, Scaling::kHalves, true, 4, 4, 0, nullptr, 16, 0},
    {"Q5_0", 32, 22, Scaling::kHalves, false, 5, 5, 16, nullptr, 8, 0},
    {"Q5_1", 32, 24, Scaling::kHalves, true, 5, 5, 0, nullptr, 16, 0},
    {"Q8_0", 32, 34, Scaling::kHalves, false, 8, 8, 128, nullptr, 8, 0},
    {"Q4_K", 256, 144, Scaling::kMultipliers, true, 4, 4, 0, nullptr, 2, 16},
    {"Q5_K", 256, 176, Scaling::kMultipliers, true, 5, 5, 0, nullptr, 2, 16},
    {"Q6_K", 256, 210, Scaling::kMultipliers, false, 6, 6, 32, nullptr, 1, 16},
    {"IQ4_NL", 32, 18, Scaling::kHalves, false, 4, 8, 128, kNonLinear.data(), 8, 0},
    {"IQ4_XS", 256, 136, Scaling::kMultipliers, false, 4, 8, 128, kNonLinear.data(), 1, 8},
    {"MXFP4", 32, 17, Scaling::kExponents, false, 4, 5, 16, kSmallFloats.data(), 0, 8},
});

constexpr std::size_t kQ6HalfAt = 208;  // The one block whose float16 does not come first.

// Takes a block's fields in their order.
class Fields {
 public:
  explicit Fields(const std::byte* first) : next_(first) {}

  template <typename Value>
  Value take() {
    Value value;
    std::memcpy(&value, next_, sizeof value);
    next_ += sizeof value;
    return value;
  }
  template <std::size_t kCount>
  auto take_bytes() {
    return take<std::array<std::uint8_t, kCount>>();
  }

  // Each run of bytes has as many codes in its low nibbles, and the next in its high ones.
  template <std::size_t kRun>
  void take_nibbles(std::uint8_t* codes, std::size_t count) {
    for (const std::uint8_t* end = codes + count; codes != end; codes += 2 * kRun) {
      const auto run = take_bytes<kRun>();
      for (std::size_t i = 0; i < kRun; ++i) codes[i] = run[i] & 15;
      for (std::size_t i = 0; i < kRun; ++i) codes[kRun + i] = run[i] >> 4;
    }
  }

 private:
  const std::byte* next_;
};

// A block of one group.
void decode_group(const Quantisation& format, Fields& block, std::size_t group, Span& span) {
  std::uint8_t* const codes = &span.codes[group * kGroupWeights];
  if (format.scaling == Scaling::kExponents) {
    span.bytes[group] = block.take<std::int8_t>();
  } else {
    span.halves[group] = block.take<std::uint16_t>();
  }
  if (format.has_offsets) span.halves[kSpanGroups + group] = block.take<std::uint16_t>();
  if (format.code_bits == 8) {
    const auto integers = block.take_bytes<kGroupWeights>();
    for (std::size_t i = 0; i < kGroupWeights; ++i) codes[i] = integers[i] ^ 0x80;
    return;
  }
  const std::uint32_t fifth_bits = format.code_bits == 5 ? block.take<std::uint32_t>() : 0;
  block.take_nibbles<kGroupWeights / 2>(codes, kGroupWeights);
  for (std::size_t i = 0; i < kGroupWeights && format.code_bits == 5; ++i) {
    codes[i] |= (fifth_bits >> i & 1) << 4;
  }
}

// Q4_K and Q5_K.
void decode_with_minimums(const Quantisation& format, Fields block, Span& span) {
  span.halves[0] = block.take<std::uint16_t>();
  span.halves[1] = block.take<std::uint16_t>();
  const auto packed = block.take_bytes<12>();  // Sixteen numbers of 6 bits.
  for (std::size_t i = 0; i < 4; ++i) {
    span.bytes[i] = static_cast<std::int8_t>(packed[i] & 63);
    span.bytes[4 + i] = static_cast<std::int8_t>((packed[8 + i] & 15) | packed[i] >> 6 << 4);
    span.bytes[8 + i] = static_cast<std::int8_t>(packed[4 + i] & 63);
    span.bytes[12 + i] = static_cast<std::int8_t>(packed[8 + i] >> 4 | packed[4 + i] >> 6 << 4);
  }
  if (format.code_bits == 4) return block.take_nibbles<32>(span.codes.data(), kSpanWeights);
  const auto fifth_bits = block.take_bytes<32>();
  block.take_nibbles<32>(span.codes.data(), kSpanWeights);
  for (std::size_t group = 0; group < kSpanGroups; ++group) {
    for (std::size_t i = 0; i < 32; ++i) {
      span.codes[32 * group + i] |= (fifth_bits[i] >> group & 1) << 4;
    }
  }
}

void decode_q6_k(Fields block, Span& span) {
  block.take_nibbles<64>(span.codes.data(), kSpanWeights);
  const auto top_bits = block.take_bytes<64>();
#pragma GCC unroll 8
  for (std::size_t run = 0; run < 8; ++run) {
    for (std::size_t i = 0; i < 32; ++i) {
      span.codes[32 * run + i] |= (top_bits[run / 4 * 32 + i] >> run % 4 * 2 & 3) << 4;
    }
  }
  span.bytes = block.take<decltype(span.bytes)>();
  span.halves[0] = block.take<std::uint16_t>();
}

void decode_iq4_xs(Fields block, Span& span) {
  span.halves[0] = block.take<std::uint16_t>();
  const auto high = block.take<std::uint16_t>();
  const auto low = block.take<std::uint32_t>();
  for (std::size_t i = 0; i < kSpanGroups; ++i) {
    span.bytes[i] = static_cast<std::int8_t>(((low >> 4 * i & 15) | (high >> 2 * i & 3) << 4) - 32);
  }
  block.take_nibbles<16>(span.codes.data(), kSpanWeights);
}

}  // namespace

const Quantisation& quantisation_of(Element element) {
  return kQuantisations.at(static_cast<std::size_t>(element) -
                           static_cast<std::size_t>(Element::kQ4_0));
}

Span decode_span(Element element, const std::byte* blocks, std::size_t count) {
  const Quantisation& format = quantisation_of(element);
  Fields fields(blocks);
  Span span{};
  if (element == Element::kQ6_K) {
    decode_q6_k(fields, span);
  } else if (element == Element::kIQ4_XS) {
    decode_iq4_xs(fields, span);
  } else if (format.block_weights == kSpanWeights) {
    decode_with_minimums(format, fields, span);
  } else {
    for (std::size_t group = 0; group < count / kGroupWeights; ++group) {
      decode_group(format, fields, group, span);
    }
  }
  return span;
}

void dequantise(Element element, const Span& span, std::size_t count, float* out) {
  const Quantisation& format = quantisation_of(element);
  const std::size_t size = format.code_bits == 6 ? kGroupWeights / 2 : kGroupWeights;
  for (std::size_t group = 0; group < count / size; ++group) {
    float scale = 0;
    float offset = 0;
    if (format.scaling == Scaling::kHalves) {
      scale = from_float16(span.halves[group]);
      if (format.has_offsets) offset = from_float16(span.halves[kSpanGroups + group]);
    } else if (format.scaling == Scaling::kMultipliers) {
      scale = from_float16(span.halves[0]) * span.bytes[group];
      if (format.has_offsets) offset = -from_float16(span.halves[1]) * span.bytes[8 + group];
    } else if (const auto exponent = static_cast<std::uint8_t>(span.bytes[group]); exponent > 0) {
      scale = std::bit_cast<float>((exponent - 1U) << 23);
    }
    for (std::size_t i = group * size; i < (group + 1) * size; ++i) {
      const int integer = format.table != nullptr ? format.table[span.codes[i]] : span.codes[i];
      out[i] = scale * static_cast<float>(integer - format.zero) + offset;
    }
  }
}

bool has_finite_weights(Element element, const std::byte* blocks, std::size_t count) {
  constexpr std::byte kGreatestExponent{252};  // 12 * 2^125 is past float32.
  const Quantisation& format = quantisation_of(element);
  for (std::size_t i = 0; i < count / format.block_weights; ++i, blocks += format.block_bytes) {
    const bool is_finite = format.scaling == Scaling::kExponents
                               ? *blocks <= kGreatestExponent
                               : all_finite(blocks + (element == Element::kQ6_K ? kQ6HalfAt : 0),
                                            Element::kFloat16, format.has_offsets ? 2 : 1);
    if (!is_finite) return false;
  }
  return true;
}

}  // namespace kvfork
