#include "model/loader.h"

#include <utility>

#include "base/text.h"
#include "kvfork/error.h"
#include "tensor/reordered_rows.h"
#include "tensor/row_reader.h"

namespace kvfork {

Loader::Loader(const Config& config, const Checkpoint& checkpoint, Lora* lora, Backend& backend,
               Watcher watcher)
    : config_(&config),
      checkpoint_(&checkpoint),
      lora_(lora),
      backend_(&backend),
      watcher_(std::move(watcher)) {}

bool Loader::expect_if_dry(const std::string& module, bool bias, bool is_linear) {
  if (checkpoint_ != nullptr) return false;
  names_.expect(module + ".weight", is_linear);
  if (bias) names_.expect(module + ".bias", false);
  return true;
}

std::shared_ptr<const TensorSource> Loader::tensor(const std::string& name,
                                                   const std::vector<std::size_t>& shape) const {
  auto found = checkpoint_->tensor(names_.stored_name(*checkpoint_, name));
  if (found->shape() != shape) {
    throw ModelError(concat("The tensor ", found->name(), " has the shape ",
                            format_shape(found->shape()), ", but ", config_->origin(), " implies ",
                            format_shape(shape), ". Use the config that came with these weights."));
  }
  return found;
}

std::vector<float> Loader::floats(const std::string& name, std::size_t count) const {
  return read_floats(*tensor(name, {count}));
}

Linear Loader::pack(std::span<const Module> modules, std::size_t inputs, MatrixSource source) {
  Linear packed = {.inputs = inputs};
  for (const Module& module : modules) {
    packed.outputs += module.outputs;
    if (expect_if_dry(module.name, module.bias, /*is_linear=*/true)) continue;
    auto weight =
        tensor(module.name + ".weight", source.transposed ? std::vector{inputs, module.outputs}
                                                          : std::vector{module.outputs, inputs});
    if (lora_ != nullptr) weight = lora_->merge(module.name, std::move(weight), source.transposed);
    if (!module.order.empty()) weight = reordered_rows(std::move(weight), module.order);
    source.parts.push_back(std::move(weight));

    if (!module.bias) continue;
    const std::vector<float> bias = floats(module.name + ".bias", module.outputs);
    for (std::size_t i = 0; i < bias.size(); ++i) {
      source.bias.push_back(bias[module.order.empty() ? i : module.order[i]]);
    }
  }
  if (source.parts.empty()) return packed;
  packed.matrix = backend_->pack(source);
  if (watcher_) watcher_({.done = checkpoint_->bytes_read(), .total = checkpoint_->bytes()});
  return packed;
}

Linear Loader::linear(std::initializer_list<Module> modules, std::size_t inputs, Output output) {
  return pack(modules, inputs, {.output = output});
}

Linear Loader::conv1d(const Module& module, std::size_t inputs, Output output) {
  return pack({&module, 1}, inputs, {.transposed = true, .output = output});
}

std::unique_ptr<const Matrix> Loader::table(const std::string& module, std::size_t rows,
                                            std::size_t width) {
  if (expect_if_dry(module, /*bias=*/false)) return nullptr;
  return backend_->pack(
      {.parts = {tensor(module + ".weight", {rows, width})}, .lookup_only = true});
}

std::unique_ptr<const Norm> Loader::rms_norm(const std::string& module, std::size_t width,
                                             double epsilon) {
  if (expect_if_dry(module, /*bias=*/false)) return nullptr;
  return backend_->make_norm(floats(module + ".weight", width), {}, static_cast<float>(epsilon));
}

std::unique_ptr<const Norm> Loader::layer_norm(const std::string& module, std::size_t width,
                                               double epsilon) {
  if (expect_if_dry(module, /*bias=*/true)) return nullptr;
  return backend_->make_norm(floats(module + ".weight", width), floats(module + ".bias", width),
                             static_cast<float>(epsilon));
}

// As in transformers: under the flag either tensor serves as both, and two that differ stay apart.
Vocabulary Loader::vocabulary(const Dimensions& dimensions, const std::string& embeddings,
                              bool tied_by_default) {
  if (expect_if_dry(embeddings, /*bias=*/false) && expect_if_dry("lm_head", /*bias=*/false))
    return {};
  const std::size_t rows = dimensions.vocab_size;
  const std::size_t width = dimensions.hidden_size;
  const std::string input = names_.stored_name(*checkpoint_, embeddings + ".weight");
  const std::string output = names_.stored_name(*checkpoint_, "lm_head.weight");
  const bool has_both = checkpoint_->has(input) && checkpoint_->has(output);
  const bool tied = config_->flag("tie_word_embeddings", tied_by_default) &&
                    (!has_both || checkpoint_->equal(input, output));
  Vocabulary loaded;
  if (tied) {
    const bool only_head = checkpoint_->has(output) && !has_both;
    loaded.head = backend_->pack(
        {.parts = {tensor(only_head ? output : input, {rows, width})}, .is_head = true});
    loaded.embeddings = loaded.head;
  } else {
    loaded.embeddings = table(embeddings, rows, width);
    const Module head = {"lm_head", rows};
    loaded.head = pack({&head, 1}, width, {.is_head = true}).matrix;
  }
  return loaded;
}

double Loader::epsilon(const std::string& key, double fallback) {
  const double value = config_->number_in(key, {0, 1}, fallback);
  settings_.note("epsilon", value);
  return value;
}

void Loader::refuse(const std::string& setting, const std::string& supported) const {
  throw ModelError(concat(config_->origin(), " asks for ", setting,
                          ", which kvfork does not implement. It supports ", supported, "."));
}

}  // namespace kvfork
