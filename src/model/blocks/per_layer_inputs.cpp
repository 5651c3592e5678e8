#include "model/blocks/per_layer_inputs.h"

#include <cmath>
#include <numbers>
#include <utility>
#include <vector>

#include "model/blocks/branch.h"

namespace kvfork {

PerLayerInputsBlock::PerLayerInputsBlock(Loader& loader, const Dimensions& dimensions,
                                         std::size_t slice_width, double epsilon,
                                         std::size_t lasting_index)
    : lasting(lasting_index) {
  const std::size_t rows = loader.config().size("vocab_size_per_layer_input");
  if (rows < dimensions.vocab_size) {
    loader.refuse("a vocab_size_per_layer_input below vocab_size", "a row for every token");
  }
  // The final 1 / sqrt(2) is folded into both terms.
  const std::size_t width = dimensions.layers * slice_width;
  table = loader.table(
      "model.embed_tokens_per_layer", rows, width,
      {.lookup_scale = static_cast<float>(std::sqrt(slice_width / 2.0)), .stays_on_disk = true});
  projection =
      loader.linear({{"model.per_layer_model_projection", width}}, dimensions.hidden_size,
                    Output::kPlain, static_cast<float>(1 / std::sqrt(dimensions.hidden_size)));
  std::vector<float> gains = loader.floats("model.per_layer_projection_norm.weight", {slice_width});
  for (float& gain : gains) gain /= std::numbers::sqrt2_v<float>;
  norm = loader.rms_norm(std::move(gains), epsilon);
}

void PerLayerInputsBlock::declare(Needs& needs) {
  needs.features.insert(Feature::kRowOperations);
  needs.reads_token_ids = true;
  needs.work_per_token += projection.work();
}

void PerLayerInputsBlock::run(const Pass& pass) const {
  Activations& inputs = *pass.lasting[lasting];
  pass.backend.embed(*table, nullptr, inputs);
  pass.backend.project(pass.residual, nullptr, *projection.matrix, pass.wide);
  pass.extensions().normalise({pass.wide}, *norm, /*group=*/0);
  pass.extensions().combine(Combination::kAdd, {inputs}, {pass.wide}, 1);
}

void PerLayerGateBlock::run(const Pass& pass) const {
  pass.backend.project(pass.residual, nullptr, *gate.matrix, pass.wide);
  const Columns slice = {*pass.lasting[lasting], layer * gate.outputs, gate.outputs};
  pass.extensions().combine(Combination::kMultiply, {pass.wide}, slice, 1);
  add_branch(pass, pass.wide, out, out_norm.get(), pass.branch, pass.residual);
}

}  // namespace kvfork
