#include "model/loader.h"

#include <utility>

#include "base/text.h"
#include "kvfork/error.h"
#include "model/multimodal.h"
#include "tensor/reordered_rows.h"
#include "tensor/row_reader.h"

namespace kvfork {

Loader::Loader(const Config& file, std::optional<std::size_t> context_length)
    : file_(file), config_(text_part(file).value_or(file)), context_length_(context_length) {
  if (text_part(file)) unwrap(names_);
}

Loader::Loader(const Loader& plan, const Checkpoint& checkpoint, Lora* lora, Backend& backend,
               Watcher watcher)
    : Loader(plan.file_, plan.context_length_) {
  checkpoint_ = &checkpoint;
  lora_ = lora;
  backend_ = &backend;
  watcher_ = std::move(watcher);
  total_bytes_ = plan.names_.bytes(checkpoint, /*with_those_left_on_disk=*/true);
}

bool Loader::has(const std::string& tensor) const {
  return !is_dry() && checkpoint_->has(names_.stored_name(*checkpoint_, tensor));
}

void Loader::use_defaults(std::string_view json) {
  config_ = config_.with_defaults(Config::parse(json, config_.origin()));
}

bool Loader::goes_beyond(std::size_t short_context) {
  short_context_ = short_context;
  return context_length_.value_or(0) > short_context;
}

bool Loader::expect_if_dry(const std::string& name, Role role) {
  if (is_dry()) names_.expect(name, role);
  return is_dry();
}

std::shared_ptr<const TensorSource> Loader::tensor(const std::string& name,
                                                   const std::vector<std::size_t>& shape) const {
  auto found = checkpoint_->tensor(names_.stored_name(*checkpoint_, name));
  if (found->shape() != shape) {
    throw ModelError(
        concat("The tensor ", found->name(), " has the shape ", format_shape(found->shape()),
               ", but ", config_.origin(), " implies ", format_shape(shape),
               checkpoint_->is_gguf() ? ". Download the file again, or choose another."
                                      : ". Use the config that came with these weights."));
  }
  return found;
}

bool Loader::has_outputs_as_rows(const std::string& name) const {
  return checkpoint_->has_outputs_as_rows(names_.stored_name(*checkpoint_, name));
}

std::vector<float> Loader::floats(const std::string& name, const std::vector<std::size_t>& shape) {
  return expect_if_dry(name) ? std::vector<float>() : read_floats(*tensor(name, shape));
}

std::unique_ptr<const Matrix> Loader::hand_over(const MatrixSource& source) {
  if (source.scale != 1 || source.lookup_scale != 1) need(Feature::kMultipliers);
  if (source.output == Output::kCapped) need(Feature::kCaps);
  if (source.output >= Output::kRelu && source.output != Output::kSwiGlu) {
    need(Feature::kActivations);
  }
  if (is_dry()) return nullptr;
  auto matrix = backend_->pack(source);
  // Counting visits every tensor, and experts come in tens of thousands.
  for (const auto& part : source.parts) unreported_ += part->rows() * part->columns();
  if (watcher_ && unreported_ >= total_bytes_ / 4096) {
    unreported_ = 0;
    watcher_({.done = checkpoint_->bytes_read(), .total = total_bytes_});
  }
  return matrix;
}

Linear Loader::pack(std::span<const Module> modules, std::size_t inputs, MatrixSource source) {
  Linear packed = {.inputs = inputs};
  for (const Module& module : modules) {
    packed.outputs += module.order.empty() ? module.outputs : module.order.size();
    const std::vector<float> bias =
        module.bias ? floats(module.name + ".bias", {module.outputs}) : std::vector<float>();
    const Role role = source.is_head ? Role::kOther : Role::kLinearWeight;
    if (expect_if_dry(module.name + ".weight", role)) continue;

    source.transposed = source.transposed && !has_outputs_as_rows(module.name + ".weight");
    auto weight =
        tensor(module.name + ".weight", source.transposed ? std::vector{inputs, module.outputs}
                                                          : std::vector{module.outputs, inputs});
    for (const std::string& name : names_.spellings(module.name)) {
      if (lora_ != nullptr) weight = lora_->merge(name, std::move(weight), source.transposed);
    }
    if (module.update) weight = with_low_rank_update(weight, *module.update, source.transposed);
    if (module.order.empty()) {
      source.bias.insert(source.bias.end(), bias.begin(), bias.end());
    } else {
      weight = reordered_rows(std::move(weight), module.order);
      for (const std::size_t row : module.order) {
        if (module.bias) source.bias.push_back(bias[row]);
      }
    }
    source.parts.push_back(std::move(weight));
  }
  packed.matrix = hand_over(source);
  return packed;
}

Linear Loader::linear(const std::vector<Module>& modules, std::size_t inputs, Output output,
                      float scale) {
  return pack(modules, inputs, {.output = output, .scale = scale});
}

Linear Loader::conv1d(const Module& module, std::size_t inputs, Output output) {
  return pack({&module, 1}, inputs, {.transposed = true, .output = output});
}

Linear Loader::router(const Module& module, std::size_t inputs) {
  return pack({&module, 1}, inputs, {.is_exact = true});
}

std::vector<std::unique_ptr<const Matrix>> Loader::stacked(const Module& module, std::size_t count,
                                                           std::size_t inputs,
                                                           MatrixSource source) {
  std::vector<Module> stacks = {module};
  if (is_gated(source.output) && (is_dry() || !has(module.name))) {
    const std::string start = module.name.substr(0, module.name.rfind("gate_up_proj"));
    if (!is_dry()) stacks.clear();
    for (const char* half : {"gate_proj", "up_proj"}) {
      stacks.push_back({start + half, module.outputs / 2, module.bias});
    }
  }
  std::vector<std::vector<float>> biases;
  for (const Module& stack : stacks) {
    biases.push_back(stack.bias ? floats(stack.name + "_bias", {count, stack.outputs})
                                : std::vector<float>());
    expect_if_dry(stack.name, Role::kLinearWeight);
  }
  std::vector<std::unique_ptr<const Matrix>> matrices;
  if (is_dry()) return matrices;

  const std::optional<StackedUpdate> update = stacked_update(module, count, inputs);
  if (stacks.size() > 1 && std::exchange(source.alternates, false) && update) {
    refuse("an adapter on these experts", "that in safetensors");
  }
  source.transposed = source.transposed && !has_outputs_as_rows(stacks.front().name);
  for (std::size_t i = 0; i < count; ++i) {
    source.parts.clear();
    source.bias.clear();
    for (std::size_t part = 0; part < stacks.size(); ++part) {
      const std::size_t outputs = stacks[part].outputs;
      const std::size_t rows = source.transposed ? inputs : outputs;
      auto weight =
          some_rows(tensor(stacks[part].name, {count, rows, source.transposed ? outputs : inputs}),
                    i * rows, rows);
      if (update) {
        weight = with_low_rank_update(weight, update->slice(i, part * outputs, outputs),
                                      source.transposed);
      }
      source.parts.push_back(std::move(weight));
      if (!module.bias) continue;
      const auto own = std::span(biases[part]).subspan(i * outputs, outputs);
      source.bias.insert(source.bias.end(), own.begin(), own.end());
    }
    matrices.push_back(hand_over(source));
  }
  return matrices;
}

std::optional<StackedUpdate> Loader::stacked_update(const Module& module, std::size_t count,
                                                    std::size_t inputs) {
  if (lora_ == nullptr) return std::nullopt;
  for (const std::string& name : names_.spellings(module.name)) {
    if (auto update = lora_->stacked(name, count, inputs, module.outputs)) return update;
  }
  return std::nullopt;
}

std::unique_ptr<const Matrix> Loader::table(const std::string& module, std::size_t rows,
                                            std::size_t width, MatrixSource source,
                                            std::size_t skipped) {
  source.is_exact = true;
  if (!expect_if_dry(module + ".weight", source.stays_on_disk ? Role::kLeftOnDisk : Role::kOther)) {
    const auto all = tensor(module + ".weight", {skipped + rows, width});
    source.parts = {skipped > 0 ? some_rows(all, skipped, rows) : all};
  }
  return hand_over(source);
}

// As in transformers: under the flag either tensor serves as both, and two that differ stay apart.
Vocabulary Loader::vocabulary(const Dimensions& dimensions, const std::string& embeddings,
                              bool tied_by_default, VocabularyScales scales) {
  const std::size_t rows = dimensions.vocab_size;
  const std::size_t width = dimensions.hidden_size;
  MatrixSource head = {.output = scales.logit_cap > 0 ? Output::kCapped : Output::kPlain,
                       .is_head = true,
                       .scale = scales.logits,
                       .limit = scales.logit_cap,
                       .lookup_scale = scales.embeddings};
  const bool may_tie = config_.flag("tie_word_embeddings", tied_by_default) ||
                       file_.flag("tie_word_embeddings", false);
  if (may_tie && !is_dry()) {
    const std::string input = names_.stored_name(*checkpoint_, embeddings + ".weight");
    const std::string output = names_.stored_name(*checkpoint_, "lm_head.weight");
    const bool has_both = checkpoint_->has(input) && checkpoint_->has(output);
    if (!has_both || checkpoint_->equal(input, output)) {
      const bool only_head = checkpoint_->has(output) && !has_both;
      head.parts = {tensor(only_head ? output : input, {rows, width})};
      const std::shared_ptr<const Matrix> both = hand_over(head);
      return {both, both};
    }
  }
  Vocabulary vocabulary = {table(embeddings, rows, width, {.lookup_scale = scales.embeddings})};
  // Embedding models are saved bare.
  const bool is_headless = !is_dry() &&
                           checkpoint_->has(TensorNames::bare_name(embeddings + ".weight")) &&
                           !has("lm_head.weight");
  const Module module = {"lm_head", rows};
  if (!is_headless) vocabulary.head = pack({&module, 1}, width, head).matrix;
  return vocabulary;
}

std::unique_ptr<const Norm> Loader::rms_norm(const std::string& module, std::size_t width,
                                             double epsilon, float offset) {
  std::vector<float> weight = floats(module + ".weight", {width});
  // Adding a zero would turn minus zero into plus zero.
  for (float& gain : weight) gain = offset != 0 ? offset + gain : gain;
  return rms_norm(std::move(weight), epsilon);
}

std::unique_ptr<const Norm> Loader::rms_norm(std::vector<float> weight, double epsilon) {
  if (is_dry()) return nullptr;
  return backend_->make_norm(std::move(weight), {}, static_cast<float>(epsilon));
}

std::unique_ptr<const Norm> Loader::layer_norm(const std::string& module, std::size_t width,
                                               double epsilon) {
  std::vector<float> weight = floats(module + ".weight", {width});
  std::vector<float> bias = floats(module + ".bias", {width});
  if (is_dry()) return nullptr;
  return backend_->make_norm(std::move(weight), std::move(bias), static_cast<float>(epsilon));
}

const std::string& Loader::spelling(const std::string& key) const {
  const auto alias = aliases_.find(key);
  return alias == aliases_.end() ? key : alias->second;
}

void Loader::use_alias(const std::string& key, const std::string& alias) {
  if (config_.has(alias)) aliases_[key] = alias;
}

double Loader::epsilon(const std::string& key, double fallback) {
  const double value = config_.number_in(key, {0, 1}, fallback);
  settings_.note("epsilon", value);
  return value;
}

float Loader::multiplier(const std::string& key) {
  const double value = config_.number_in(key, {1e-9, 1e9});
  settings_.note(key, value);
  return static_cast<float>(value);
}

float Loader::cap(const std::string& key) { return config_.has(key) ? multiplier(key) : 0; }

bool Loader::flag(const std::string& key) {
  const bool value = config_.flag(spelling(key), false);
  settings_.note(key, value ? 1 : 0);
  return value;
}

std::size_t Loader::size(const std::string& key, std::size_t most) {
  const std::size_t value = config_.size(spelling(key));
  if (value > most) refuse(concat(spelling(key), " ", value), concat("up to ", most));
  settings_.note(key, static_cast<double>(value));
  return value;
}

void Loader::refuse(const std::string& setting, const std::string& supported) const {
  throw ModelError(concat(config_.origin(), " asks for ", setting,
                          ", which kvfork does not implement. It supports ", supported, "."));
}

}  // namespace kvfork
