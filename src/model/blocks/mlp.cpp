#include "model/blocks/mlp.h"

#include "base/text.h"
#include "formats/json.h"
#include "model/blocks/branch.h"

namespace kvfork {

void MlpBlock::declare(Needs& needs) { needs.work_per_token += up.work() + down.work(); }

void MlpBlock::run(const Pass& pass) const {
  pass.backend.project(pass.residual, norm.get(), *up.matrix, pass.wide);
  add_branch(pass, pass.wide, down, out_norm.get(), pass.branch, pass.residual);
}

void require_activation(const Loader& loader, const std::string& key, Output output) {
  const char* expected = output == Output::kGeGlu         ? "gelu_pytorch_tanh"
                         : output == Output::kReluSquared ? "relu2"
                                                          : "silu";
  const std::string name = loader.config().text(key, expected);
  const std::string plain = name == "swish"      ? "silu"
                            : name == "gelu_new" ? "gelu_pytorch_tanh"
                                                 : name;
  if (plain != expected) {
    loader.refuse(concat("the activation ", excerpt(name), " in ", key), expected);
  }
}

Output read_gelu(Loader& loader, const std::string& key, const std::string& fallback) {
  const std::string name = loader.config().text(key, fallback);
  if (name != "gelu" && name != "gelu_new" && name != "gelu_fast" && name != "gelu_pytorch_tanh") {
    loader.refuse(concat("the activation ", excerpt(name), " in ", key), "gelu and gelu_new");
  }
  loader.settings().note("exact_gelu", name == "gelu" ? 1 : 0);
  return name == "gelu" ? Output::kGeluErf : Output::kGeluTanh;
}

}  // namespace kvfork
