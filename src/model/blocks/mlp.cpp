#include "model/blocks/mlp.h"

#include "base/text.h"
#include "formats/json.h"

namespace kvfork {

void MlpBlock::declare(Needs& needs) { needs.work_per_token += up.work() + down.work(); }

void MlpBlock::run(const Pass& pass) const {
  pass.backend.project(pass.residual, norm.get(), *up.matrix, pass.wide);
  pass.backend.project(pass.wide, nullptr, *down.matrix, pass.residual);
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
