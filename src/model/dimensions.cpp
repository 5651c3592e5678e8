#include "model/dimensions.h"

#include "base/page.h"
#include "base/text.h"
#include "kvfork/error.h"

namespace kvfork {
namespace {

// Llama 3.1 405B has 126 layers of 128 heads, is 16,384 wide, and 53,248 inside its MLP.
constexpr Dimensions kLimits = {.vocab_size = 1 << 22,
                                .hidden_size = 1 << 16,
                                .mlp_size = 1 << 19,
                                .layers = 1024,
                                .heads = 1024};

}  // namespace

void check_dimensions(const Dimensions& dimensions, const Config& config) {
  const auto require = [&](bool holds, const auto&... what) {
    if (!holds)
      throw ModelError(concat(config.origin(), " cannot be run: ", what...,
                              ". Use the config that came with these weights, or another model."));
  };
  const auto require_within_limit = [&](std::size_t Dimensions::* size, const char* name) {
    require(dimensions.*size <= kLimits.*size, "its ", name, " is ", dimensions.*size,
            ", and the limit is ", kLimits.*size);
  };
  require_within_limit(&Dimensions::vocab_size, "vocabulary size");
  require_within_limit(&Dimensions::hidden_size, "hidden size");
  require_within_limit(&Dimensions::mlp_size, "MLP size");
  require_within_limit(&Dimensions::layers, "number of layers");
  require_within_limit(&Dimensions::heads, "number of heads");
  require(dimensions.mlp_size > 0, "its MLP has no width");
  require(dimensions.heads % dimensions.kv_heads == 0, "its ", dimensions.heads,
          " heads are not a multiple of its ", dimensions.kv_heads, " key heads");
  require(
      dimensions.head_dim % 2 == 0 && dimensions.head_dim > 0 && dimensions.head_dim <= kMaxHeadDim,
      "its heads are ", dimensions.head_dim, " wide, and must be even and at most ", kMaxHeadDim);
}

}  // namespace kvfork
