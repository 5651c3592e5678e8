#include "model/blocks/convolution.h"

#include <vector>

namespace kvfork {

ShortConvolution::ShortConvolution(Loader& loader, const std::string& module,
                                   std::size_t channel_count, const std::string& taps_key,
                                   bool has_bias, bool with_silu)
    : channels(channel_count), taps(loader.size(taps_key, kMaxTaps)) {
  if (taps == 1) loader.refuse(taps_key + " 1", "convolutions of two taps or more");
  const std::vector<float> by_channel = loader.floats(module + ".weight", {channels, 1, taps});
  weights.resize(by_channel.size());
  for (std::size_t i = 0; i < by_channel.size(); ++i) {
    weights[i % taps * channels + i / taps] = by_channel[i];
  }
  bias = has_bias ? loader.floats(module + ".bias", {channels})
                  : std::vector<float>(weights.size() / taps);
  has_silu = with_silu;
}

void ShortConvolution::declare(Needs& needs) {
  needs.features.insert({Feature::kRecurrence, Feature::kRowOperations});
  part = needs.state.recurrent.size();
  needs.state.recurrent.push_back({1, taps - 1, channels});
}

GatedConvolutionBlock::GatedConvolutionBlock(Loader& loader, const std::string& module,
                                             std::size_t width)
    : convolution(loader, module + ".conv", width, "conv_L_cache", loader.flag("conv_bias"),
                  /*with_silu=*/false) {
  const bool bias = loader.config().flag("conv_bias", false);
  in = loader.linear({{module + ".in_proj", 3 * width, bias}}, width, Output::kPlain);
  out = loader.linear({{module + ".out_proj", width, bias}}, width, Output::kResidual);
}

void GatedConvolutionBlock::declare(Needs& needs) {
  convolution.declare(needs);
  needs.work_per_token += in.work() + out.work();
}

void GatedConvolutionBlock::run(const Pass& pass) const {
  const auto third = [&](std::size_t which) {
    return Columns{pass.wide, which * convolution.channels, convolution.channels};
  };
  pass.backend.project(pass.residual, norm.get(), *in.matrix, pass.wide);
  pass.extensions().combine(Combination::kMultiply, third(0), third(2), 1);
  pass.extensions().convolve(third(0), convolution, pass.attended);
  pass.extensions().combine(Combination::kMultiply, {pass.attended}, third(1), 1);
  pass.backend.project(pass.attended, nullptr, *out.matrix, pass.residual);
}

}  // namespace kvfork
