#include <array>

#include "base/hash.h"
#include "store/prefix_file.h"

namespace kvfork {

std::string Provenance::dtype() const {
  return products.empty() ? std::string(name_of(shape.element)) : products;
}

std::string Provenance::fingerprint() const {
  const std::array parts{weights, settings, tokenizer};
  return to_hex(hash64(std::as_bytes(std::span(parts))));
}

std::vector<std::string> Provenance::differences(const Provenance& other) const {
  std::vector<std::string> words;
  if (weights != other.weights) words.emplace_back("weights");
  if (settings != other.settings) words.emplace_back("settings");
  if (tokenizer != other.tokenizer) words.emplace_back("tokenizer");
  if (shape.element != other.shape.element || products != other.products)
    words.emplace_back("dtype");
  if (shape.layers != other.shape.layers || shape.hidden_size != other.shape.hidden_size ||
      shape.recurrent != other.shape.recurrent) {
    words.emplace_back("shape");
  }
  return words;
}

bool Provenance::same_bits(const Provenance& other) const {
  return differences(other).empty() && family == other.family && numerics == other.numerics;
}

}  // namespace kvfork
