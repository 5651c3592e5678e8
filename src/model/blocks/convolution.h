#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "model/block.h"
#include "model/loader.h"

namespace kvfork {

// A convolution with its sizes, which a dry run knows too.
struct ShortConvolution : Convolution {
  ShortConvolution(Loader& loader, const std::string& module, std::size_t channel_count,
                   const std::string& taps_key, bool has_bias, bool with_silu);

  // Gives it a part of the recurrent state.
  void declare(Needs& needs);

  std::size_t channels;
  std::size_t taps;
};

// LFM2's mixer: with (B, C, x) = in(norm(residual)), residual += out(C * convolution(B * x)).
struct GatedConvolutionBlock final : Block {
  GatedConvolutionBlock(Loader& loader, const std::string& module, std::size_t width);

  void declare(Needs& needs) override;
  void run(const Pass& pass) const override;

  std::unique_ptr<const Norm> norm;
  ShortConvolution convolution;
  Linear in;
  Linear out;
};

}  // namespace kvfork
