#include "model/blocks/delta_net.h"

#include <cmath>
#include <vector>

namespace kvfork {

DeltaNetBlock::DeltaNetBlock(Loader& loader, const std::string& module, std::size_t width,
                             double epsilon)
    : heads(loader, module,
            {"linear_num_value_heads", "linear_num_key_heads", "linear_key_head_dim",
             "linear_value_head_dim"}),
      convolution(loader, module + ".conv1d", 2 * heads.key_width() + heads.value_width(),
                  "linear_conv_kernel_dim", /*has_bias=*/false, /*with_silu=*/true) {
  in = loader.linear({{module + ".in_proj_qkv", convolution.channels},
                      {module + ".in_proj_z", heads.value_width()},
                      {module + ".in_proj_b", heads.shape.heads},
                      {module + ".in_proj_a", heads.shape.heads}},
                     width, Output::kPlain);
  heads.key_heads_take_turns = loader.config().flag("key_heads_take_turns", false);  // In GGUF.
  if (heads.key_heads_take_turns) loader.settings().note("key_heads_take_turns", 1);
  heads.keys = heads.key_width();
  heads.values = 2 * heads.key_width();
  heads.betas = convolution.channels + heads.value_width();
  heads.steps = *heads.betas + heads.shape.heads;

  // x / sqrt(sum of squares + 1e-6) is an RMS norm over sqrt(size). The query has that scale twice.
  const std::size_t size = heads.shape.rows;
  const auto unit_length = [&](double gain) {
    return loader.rms_norm(std::vector(size, static_cast<float>(gain)), 1e-6 / size);
  };
  query_norm = unit_length(1.0 / size);
  key_norm = unit_length(1 / std::sqrt(size));
  head_norm = loader.rms_norm(module + ".norm", heads.shape.columns, epsilon);
  out = loader.linear({{module + ".out_proj", width}}, heads.value_width(), Output::kResidual);
}

void DeltaNetBlock::declare(Needs& needs) {
  convolution.declare(needs);
  heads.declare(needs);
  needs.work_per_token += in.work() + out.work();
}

void DeltaNetBlock::run(const Pass& pass) const {
  Extensions& extensions = pass.extensions();
  pass.backend.project(pass.residual, norm.get(), *in.matrix, pass.wide);
  extensions.convolve({pass.wide, 0, convolution.channels}, convolution, pass.attended);
  extensions.normalise({pass.attended, heads.queries, heads.key_width()}, *query_norm, /*group=*/0);
  extensions.normalise({pass.attended, heads.keys, heads.key_width()}, *key_norm, /*group=*/0);
  extensions.recur(pass.attended, pass.wide, heads, pass.branch);
  extensions.normalise({pass.branch}, *head_norm, /*group=*/0);
  extensions.combine(Combination::kSiluGate, {pass.branch},
                     {pass.wide, convolution.channels, heads.value_width()}, 1);
  pass.backend.project(pass.branch, nullptr, *out.matrix, pass.residual);
}

}  // namespace kvfork
