// GGUF files of random blocks, for tests that need no meaning in the weights.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <iterator>
#include <map>
#include <string>
#include <vector>

#include "base/arithmetic.h"
#include "support/dice.h"
#include "tensor/quantised.h"

namespace kvfork::testing {

inline const std::map<Element, std::uint32_t> kGgufTypes = {
    {Element::kFloat32, 0}, {Element::kQ4_0, 2},    {Element::kQ4_1, 3},    {Element::kQ5_0, 6},
    {Element::kQ5_1, 7},    {Element::kQ8_0, 8},    {Element::kQ4_K, 12},   {Element::kQ5_K, 13},
    {Element::kQ6_K, 14},   {Element::kIQ4_NL, 20}, {Element::kIQ4_XS, 23}, {Element::kMXFP4, 39}};

// Any codes, under scales that keep the weights within about 0.2. Some scales are subnormal.
inline std::string random_blocks(Dice& dice, Element element, std::size_t count) {
  std::string bytes(bytes_of(element, count), '\0');
  if (element == Element::kFloat32) {
    std::memcpy(bytes.data(), dice.floats(count, 0.2F).data(), bytes.size());
    return bytes;
  }
  for (char& byte : bytes) byte = static_cast<char>(dice.seed());
  const Quantisation& format = quantisation_of(element);
  const unsigned bits = format.integer_bits + (format.block_weights == kSpanWeights ? 6 : 0);
  for (std::size_t block = 0; block < bytes.size(); block += format.block_bytes) {
    if (format.scaling == Scaling::kExponents) {
      bytes[block] = static_cast<char>(dice.between(119, 122));
      continue;
    }
    for (std::size_t half = 0; half < (format.has_offsets ? 2 : 1); ++half) {
      char& top = bytes[block + (element == Element::kQ6_K ? 208 : 0) + 2 * half + 1];
      top = static_cast<char>((top & 0x83) | (bits < 12 ? 12 - bits : 0) << 2);
    }
  }
  return bytes;
}

class GgufWriter {
 public:
  // A Llama that has every type, and 83 tokens.
  static GgufWriter llama(std::size_t width = 256) {
    GgufWriter file;
    file.set("general.architecture", "llama")
        .set("llama.block_count", 2)
        .set("llama.context_length", 1024)
        .set("llama.embedding_length", width)
        .set("llama.attention.head_count", width / 32)
        .set("llama.attention.head_count_kv", 1)
        .set("tokenizer.ggml.eos_token_id", 0);
    Dice dice(1);
    auto type = kGgufTypes.begin();
    const auto add = [&](const std::string& name, std::size_t rows, std::size_t columns) {
      do {
        if (++type == kGgufTypes.end()) type = std::next(kGgufTypes.begin());
      } while (columns % quantisation_of(type->first).block_weights != 0);
      file.add(name, {rows, columns}, type->second,
               random_blocks(dice, type->first, rows * columns));
    };
    const auto add_norm = [&](const std::string& name) {
      const std::vector<float> gains = dice.floats(width, 0.2F, 1);
      file.add(name, {width}, 0, {reinterpret_cast<const char*>(gains.data()), 4 * width});
    };
    add("token_embd.weight", 83, width);
    add_norm("output_norm.weight");
    for (const std::string layer : {"blk.0.", "blk.1."}) {
      add_norm(layer + "attn_norm.weight");
      add_norm(layer + "ffn_norm.weight");
      add(layer + "attn_q.weight", width, width);
      add(layer + "attn_k.weight", 32, width);
      add(layer + "attn_v.weight", 32, width);
      add(layer + "attn_output.weight", width, width);
      add(layer + "ffn_gate.weight", 32, width);
      add(layer + "ffn_up.weight", 32, width);
      add(layer + "ffn_down.weight", width, 32);
    }
    return file;
  }

  GgufWriter& set(const std::string& key, std::size_t value) {
    keys_[key] = number<std::uint32_t>(4) + number<std::uint32_t>(value);
    return *this;
  }
  GgufWriter& set(const std::string& key, const std::string& value) {
    keys_[key] = number<std::uint32_t>(8) + string(value);
    return *this;
  }
  GgufWriter& set_list(const std::string& key, const std::vector<std::string>& values) {
    std::string& list = keys_[key];
    list = number<std::uint32_t>(9) + number<std::uint32_t>(8) + number(values.size());
    for (const std::string& value : values) list += string(value);
    return *this;
  }

  GgufWriter& add(const std::string& name, const std::vector<std::size_t>& shape,
                  std::uint32_t type, const std::string& data) {
    entries_ += string(name) + number<std::uint32_t>(shape.size());
    for (std::size_t i = shape.size(); i > 0; --i) entries_ += number(shape[i - 1]);
    entries_ += number(type) + number(data_.size());
    data_ += data;
    data_.resize(round_up(data_.size(), 32));
    ++tensors_;
    return *this;
  }

  std::string header() const {
    std::string all = "GGUF" + number<std::uint32_t>(3) + number(tensors_) + number(keys_.size());
    for (const auto& [key, value] : keys_) all += string(key) + value;
    all += entries_;
    all.resize(round_up(all.size(), 32));
    return all;
  }
  const std::string& data() const { return data_; }
  std::string bytes() const { return header() + data_; }

 private:
  template <typename Number>
  static std::string number(Number value) {
    return {reinterpret_cast<const char*>(&value), sizeof value};
  }
  static std::string string(const std::string& text) { return number(text.size()) + text; }

  std::map<std::string, std::string> keys_;
  std::size_t tensors_ = 0;
  std::string entries_;
  std::string data_;
};

}  // namespace kvfork::testing
