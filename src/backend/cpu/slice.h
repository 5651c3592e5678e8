#pragma once

#include <cstddef>

#include "kernels/layout.h"
#include "tensor/element.h"

namespace kvfork::cpu {

// Moves one token's key and value, each [head_dim], into and out of a slice (kernels/layout.h).
class SliceLayout {
 public:
  SliceLayout(Element element, std::size_t head_dim) : element_(element), head_dim_(head_dim) {}

  std::size_t bytes() const { return kernels::slice_bytes(element_, head_dim_); }

  // The key and value are in the slice's own element type.
  void put(std::byte* slice, std::size_t slot, const std::byte* key, const std::byte* value) const;
  void get(const std::byte* slice, std::size_t slot, std::byte* key, std::byte* value) const;

 private:
  Element element_;
  std::size_t head_dim_;
};

}  // namespace kvfork::cpu
