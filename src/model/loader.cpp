#include "model/loader.h"

#include <algorithm>
#include <bit>
#include <iterator>
#include <set>
#include <utility>

#include "base/hash.h"
#include "base/text.h"
#include "formats/json.h"
#include "kvfork/error.h"
#include "tensor/row_reader.h"

namespace kvfork {
namespace {

// Llama 3.1 405B has 126 layers of 128 heads, is 16,384 wide, and 53,248 inside its MLP.
constexpr Dimensions kLimits = {.vocab_size = 1 << 22,
                                .hidden_size = 1 << 16,
                                .mlp_size = 1 << 19,
                                .layers = 1024,
                                .heads = 1024};
constexpr std::size_t kMaxNamesShown = 12;

// A checkpoint of the bare model leaves out the first part of each path.
std::string stored_name(const Checkpoint& checkpoint, const std::string& name) {
  const std::string bare = name.substr(name.find('.') + 1);
  const bool has_base = name.starts_with("model.") || name.starts_with("transformer.");
  return has_base && !checkpoint.has(name) && checkpoint.has(bare) ? bare : name;
}

// Older releases of transformers saved these. It now computes them from the config.
bool is_buffer(const std::string& name) {
  constexpr std::string_view kEnds[] = {
      ".attn.bias",           ".attn.masked_bias",      ".position_ids",
      ".rotary_emb.inv_freq", ".rotary_emb.cos_cached", ".rotary_emb.sin_cached"};
  const std::string path = "." + name;
  return std::ranges::any_of(kEnds, [&](std::string_view end) { return path.ends_with(end); });
}

}  // namespace

Loader::Loader(const Config& config, const Checkpoint& checkpoint, Lora* lora, Backend& backend,
               Watcher watcher)
    : config_(&config),
      checkpoint_(&checkpoint),
      lora_(lora),
      backend_(&backend),
      watcher_(std::move(watcher)) {}

bool Loader::only_plans(const std::string& module, bool bias) {
  if (checkpoint_ != nullptr) return false;
  planned_.push_back(module + ".weight");
  if (bias) planned_.push_back(module + ".bias");
  return true;
}

void Loader::check_uses_all(const Checkpoint& checkpoint) const {
  std::set<std::string> used;
  for (const std::string& name : planned_) used.insert(stored_name(checkpoint, name));
  std::vector<std::string> unused = checkpoint.names();
  std::erase_if(unused,
                [&](const std::string& name) { return used.contains(name) || is_buffer(name); });
  if (unused.empty()) return;

  std::string listed;
  const std::size_t shown = std::min(unused.size(), kMaxNamesShown);
  for (std::size_t i = 0; i < shown; ++i) listed += (i == 0 ? "" : ", ") + excerpt(unused[i]);
  if (shown < unused.size()) listed += concat(" and ", unused.size() - shown, " more");
  throw ModelError(concat("The checkpoint has ", listed, ", for which ", config_->origin(),
                          " has no place. Use the config that came with these weights. To do "
                          "without them, load the model in transformers' AutoModelForCausalLM and "
                          "call save_pretrained."));
}

std::shared_ptr<const TensorSource> Loader::tensor(const std::string& name,
                                                   const std::vector<std::size_t>& shape) const {
  auto found = checkpoint_->tensor(stored_name(*checkpoint_, name));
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

std::unique_ptr<const Matrix> Loader::pack(std::span<const Module> modules, std::size_t inputs,
                                           MatrixSource source) {
  for (const Module& module : modules) {
    if (only_plans(module.name, module.bias)) continue;
    auto weight =
        tensor(module.name + ".weight", source.transposed ? std::vector{inputs, module.outputs}
                                                          : std::vector{module.outputs, inputs});
    if (lora_ != nullptr) weight = lora_->merge(module.name, std::move(weight), source.transposed);
    source.parts.push_back(std::move(weight));

    if (module.bias) {
      std::ranges::copy(floats(module.name + ".bias", module.outputs),
                        std::back_inserter(source.bias));
    }
  }
  if (source.parts.empty()) return nullptr;
  auto matrix = backend_->pack(source);
  if (watcher_) watcher_({.done = checkpoint_->bytes_read(), .total = checkpoint_->bytes()});
  return matrix;
}

std::unique_ptr<const Matrix> Loader::linear(std::initializer_list<Module> modules,
                                             std::size_t inputs, Output output) {
  return pack(modules, inputs, {.output = output});
}

std::unique_ptr<const Matrix> Loader::conv1d(const Module& module, std::size_t inputs,
                                             Output output) {
  return pack({&module, 1}, inputs, {.transposed = true, .output = output});
}

std::unique_ptr<const Matrix> Loader::table(const std::string& module, std::size_t rows,
                                            std::size_t width) {
  if (only_plans(module, /*bias=*/false)) return nullptr;
  return backend_->pack(
      {.parts = {tensor(module + ".weight", {rows, width})}, .lookup_only = true});
}

std::unique_ptr<const Norm> Loader::rms_norm(const std::string& module, std::size_t width,
                                             double epsilon) {
  if (only_plans(module, /*bias=*/false)) return nullptr;
  return backend_->make_norm(floats(module + ".weight", width), {}, static_cast<float>(epsilon));
}

std::unique_ptr<const Norm> Loader::layer_norm(const std::string& module, std::size_t width,
                                               double epsilon) {
  if (only_plans(module, /*bias=*/true)) return nullptr;
  return backend_->make_norm(floats(module + ".weight", width), floats(module + ".bias", width),
                             static_cast<float>(epsilon));
}

// As in transformers: under the flag either tensor serves as both, and two that differ stay apart.
void Loader::vocabulary(Transformer& transformer, const std::string& embeddings,
                        bool tied_by_default) {
  if (only_plans(embeddings, /*bias=*/false) && only_plans("lm_head", /*bias=*/false)) return;
  const std::size_t rows = transformer.dimensions.vocab_size;
  const std::size_t width = transformer.dimensions.hidden_size;
  const std::string input = stored_name(*checkpoint_, embeddings + ".weight");
  const std::string output = "lm_head.weight";
  const bool has_both = checkpoint_->has(input) && checkpoint_->has(output);
  const bool tied = config_->flag("tie_word_embeddings", tied_by_default) &&
                    (!has_both || checkpoint_->equal(input, output));
  if (tied) {
    const bool only_head = checkpoint_->has(output) && !has_both;
    transformer.head = backend_->pack(
        {.parts = {tensor(only_head ? output : input, {rows, width})}, .is_head = true});
    transformer.embeddings = transformer.head;
  } else {
    transformer.embeddings = table(embeddings, rows, width);
    const Module head = {"lm_head", rows};
    transformer.head = pack({&head, 1}, width, {.is_head = true});
  }
}

double Loader::epsilon(const std::string& key, double fallback) {
  const double value = config_->number_in(key, {0, 1}, fallback);
  note("epsilon", value);
  return value;
}

void Loader::check(const Dimensions& dimensions) const {
  const auto require = [&](bool holds, const auto&... what) {
    if (!holds)
      throw ModelError(concat(config_->origin(), " cannot be run: ", what...,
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
  require(dimensions.heads % dimensions.kv_heads == 0, "its ", dimensions.heads,
          " heads are not a multiple of its ", dimensions.kv_heads, " key heads");
  require(
      dimensions.head_dim % 2 == 0 && dimensions.head_dim > 0 && dimensions.head_dim <= kMaxHeadDim,
      "its heads are ", dimensions.head_dim, " wide, and must be even and at most ", kMaxHeadDim);
}

void Loader::refuse(const std::string& setting, const std::string& supported) const {
  throw ModelError(concat(config_->origin(), " asks for ", setting,
                          ", which kvfork does not implement. It supports ", supported, "."));
}

void Loader::note(std::string_view setting, double value) {
  notes_ += concat(setting, "=", to_hex(std::bit_cast<std::uint64_t>(value)), ";");
}

std::uint64_t Loader::settings_hash() const { return hash64(notes_); }

}  // namespace kvfork
