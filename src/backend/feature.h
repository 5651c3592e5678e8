// What a model may need, and a device may lack. Every device has all else that Backend offers.
#pragma once

#include <cstdint>
#include <set>
#include <string_view>

#include "backend/formats.h"

namespace kvfork {

enum class Feature : std::uint8_t {
  kInt8,         // As weights and as arithmetic.
  kPartialRope,  // RoPE on only the first part of each head.
  kMixedLayers,  // Keys and values whose shape differs from layer to layer.
};

using Features = std::set<Feature>;

// As it stands in "The CUDA backend lacks ...".
constexpr std::string_view name_of(Feature feature) {
  switch (feature) {
    case Feature::kInt8:
      return "the dtype int8";
    case Feature::kPartialRope:
      return "RoPE on part of a head";
    case Feature::kMixedLayers:
      return "attention whose heads differ from layer to layer";
  }
  return {};
}

inline Features features_of(const Formats& formats) {
  return formats.weights == WeightFormat::kInt8 ? Features{Feature::kInt8} : Features();
}

}  // namespace kvfork
