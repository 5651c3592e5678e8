#include "model/blocks/mamba.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "model/blocks/mlp.h"

namespace kvfork {

MambaBlock::MambaBlock(Loader& loader, const std::string& module, std::size_t width, double epsilon)
    : heads(loader, module, {"mamba_num_heads", "n_groups", "ssm_state_size", "mamba_head_dim"}),
      convolution(loader, module + ".conv1d", heads.value_width() + 2 * heads.key_width(),
                  "conv_kernel", loader.flag("use_conv_bias"),
                  /*with_silu=*/true) {
  require_activation(loader, "mamba_hidden_act", Output::kSwiGlu);
  const bool bias = loader.flag("use_bias");
  const std::size_t inner = heads.value_width();
  heads.keys = inner;
  heads.queries = inner + heads.key_width();
  heads.steps = inner + convolution.channels;
  heads.skips = loader.floats(module + ".D", {heads.shape.heads});
  in = loader.linear({{module + ".in_proj", heads.steps + heads.shape.heads, bias}}, width,
                     Output::kPlain);
  group_norm = loader.rms_norm(module + ".norm", inner, epsilon);
  out = loader.linear({{module + ".out_proj", width, bias}}, inner, Output::kResidual);

  // transformers holds a step to these when it reads, though not when it generates.
  const std::string key = loader.spelling("time_step_limit");
  std::vector<double> limits = loader.config().bounds(key);
  if (limits.empty()) limits = {0, HUGE_VAL};
  if (limits.size() != 2 || limits[0] > limits[1])
    loader.refuse(key, "a least and a greatest step");
  for (double& limit : limits) {
    limit = std::clamp(limit, 0.0, 1e38);
    loader.settings().note("time_step_limit", limit);
  }
  heads.least_step = static_cast<float>(limits[0]);
  heads.most_step = static_cast<float>(limits[1]);
}

void MambaBlock::declare(Needs& needs) {
  convolution.declare(needs);
  heads.declare(needs);
  needs.work_per_token += in.work() + out.work();
}

void MambaBlock::run(const Pass& pass) const {
  Extensions& extensions = pass.extensions();
  const std::size_t inner = heads.value_width();
  pass.backend.project(pass.residual, norm.get(), *in.matrix, pass.wide);
  extensions.convolve({pass.wide, inner, convolution.channels}, convolution, pass.attended);
  extensions.recur(pass.attended, pass.wide, heads, pass.branch);
  extensions.combine(Combination::kSiluGate, {pass.branch}, {pass.wide, 0, inner}, 1);
  extensions.normalise({pass.branch}, *group_norm, inner / heads.key_heads);
  pass.backend.project(pass.branch, nullptr, *out.matrix, pass.residual);
}

}  // namespace kvfork
