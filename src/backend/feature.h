// What a model may need, and a device may lack. Every device has all else that Backend offers.
#pragma once

#include <cstdint>
#include <set>
#include <string_view>

#include "backend/formats.h"

namespace kvfork {

enum class Feature : std::uint8_t {
  kRecurrence,
  kExperts,
  kInt8,  // As weights and as arithmetic.
  kQuantised,
  kPartialRope,
  kScaledRope,
  kMixedLayers,
  kWideHeads,  // Above kCommonHeadDim.
  kCaps,
  kSinks,
  kActivations,
  kMultipliers,
  kRowOperations,  // With shared keys, and tables that stay on disk.
};

using Features = std::set<Feature>;

// As it stands in "The CUDA backend lacks ...".
constexpr std::string_view name_of(Feature feature) {
  switch (feature) {
    case Feature::kRecurrence:
      return "recurrent layers";
    case Feature::kExperts:
      return "mixtures of experts";
    case Feature::kInt8:
      return "the dtype int8";
    case Feature::kQuantised:
      return "quantised weights";
    case Feature::kPartialRope:
      return "RoPE on part of a head";
    case Feature::kScaledRope:
      return "YaRN and LongRoPE";
    case Feature::kMixedLayers:
      return "attention whose heads differ from layer to layer";
    case Feature::kWideHeads:
      return "heads wider than 256";
    case Feature::kCaps:
      return "caps on scores and logits";
    case Feature::kSinks:
      return "attention sinks";
    case Feature::kActivations:
      return "ReLU and gated GELU";
    case Feature::kMultipliers:
      return "multipliers on embeddings, branches and logits";
    case Feature::kRowOperations:
      return "norms and gates that follow a product";
  }
  return {};
}

inline Features features_of(const Formats& formats) {
  return formats.weights == WeightFormat::kInt8 ? Features{Feature::kInt8} : Features();
}

}  // namespace kvfork
