#include "engine/load/loaded_model.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <new>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "base/allocation.h"
#include "base/hash.h"
#include "base/machine.h"
#include "base/text.h"
#include "engine/load/devices.h"
#include "engine/load/model_files.h"
#include "kvfork/error.h"
#include "model/families/families.h"
#include "model/generation_config.h"

namespace kvfork {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMaxThreads = 1024;

void check_options(const ModelOptions& options) {
  if (options.dtype != "auto" && !formats_of(options.dtype)) {
    throw InputError(
        concat("dtype is \"", options.dtype, "\". Choose auto, float32, bfloat16 or int8."));
  }
  check_device_name(options.device);
  if (options.threads && (*options.threads == 0 || *options.threads > kMaxThreads)) {
    throw InputError(
        concat("threads is ", *options.threads, ". Choose from 1 to ", kMaxThreads, "."));
  }
}

// float16 runs as float32, widened in registers: rounding it to bfloat16 would lose three bits.
std::string resolve_dtype(const std::string& asked, Element weights) {
  if (asked != "auto") return asked;
  return weights == Element::kBFloat16 ? "bfloat16" : "float32";
}

void refuse_rounding_again(const fs::path& path, const std::string& dtype, bool has_adapter) {
  if (dtype == "int8") {
    throw InputError(concat("dtype is \"int8\", but the weights of ", path.string(), " are ",
                            "quantised already, and are never rounded again. Leave dtype as auto, ",
                            "which multiplies in 8 bits."));
  }
  if (has_adapter) {
    throw InputError(concat("adapter cannot be merged into the quantised weights of ",
                            path.string(),
                            " without rounding them again. Use it with the original model, or ",
                            "merge it there and quantise the result."));
  }
}

std::string names_of(const std::vector<Element>& elements) {
  std::string names;
  for (const Element element : elements)
    names += concat(names.empty() ? "" : ", ", name_of(element));
  return names;
}

// About what the checkpoint takes once it is loaded.
std::size_t weight_bytes(std::size_t bytes, Element stored, WeightFormat format) {
  if (format == WeightFormat::kAsStored) return bytes;
  return bytes / size_of(stored) * (format == WeightFormat::kInt8 ? 1 : 2);
}

std::vector<Token> end_tokens(std::initializer_list<Config> configs,
                              const std::vector<Token>& extra, std::size_t vocab_size) {
  std::vector<Token> tokens;
  const auto add = [&](const std::vector<Token>& ids) {
    for (const Token id : ids) {
      const bool can_occur = id >= 0 && static_cast<std::size_t>(id) < vocab_size;
      if (can_occur && std::ranges::count(tokens, id) == 0) tokens.push_back(id);
    }
  };
  for (const Config& config : configs) add(read_tokens(config, "eos_token_id", vocab_size));
  add(extra);
  return tokens;
}

// How many processes each take a default budget from the same memory.
std::size_t memory_shares() {
  const char* value = std::getenv("KVFORK_MEMORY_SHARES");
  return value == nullptr ? 1 : std::max<std::size_t>(std::strtoull(value, nullptr, 10), 1);
}

std::size_t count_pages(std::optional<std::size_t> budget, std::size_t free, std::size_t most,
                        std::size_t page_bytes) {
  if (!budget) return std::max<std::size_t>(free / 2 / memory_shares() / page_bytes, 1);
  if (*budget < page_bytes) {
    throw OutOfMemory(concat("The memory budget is ", format_bytes(*budget), ", but this model's ",
                             "cache takes ", format_bytes(page_bytes), " for every ", kPageTokens,
                             " tokens. Raise memory."));
  }
  return std::max<std::size_t>(std::min(*budget, most) / page_bytes, 1);
}

// Snapshots add an eighth to the cache, unless a fork would then replay more than this.
std::size_t snapshot_interval(std::size_t snapshot_pages) {
  constexpr std::size_t kLongest = 2048;
  if (snapshot_pages == 0) return 0;
  return std::min(std::bit_ceil(8 * snapshot_pages * kPageTokens), kLongest);
}

void check_context(std::optional<std::size_t> asked, const Dimensions& dimensions) {
  if (!asked || (*asked > 0 && *asked <= dimensions.context_length)) return;
  throw InputError(concat("context_length is ", *asked, ". For this model, choose from 1 to ",
                          dimensions.context_length,
                          ", which is the max_position_embeddings of its config."));
}

bool is_set(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && *value != '\0' && std::string_view(value) != "0";
}

}  // namespace

void check_config(const fs::path& path) try {
  const Config config = ModelFiles(path).config();
  Loader plan(config);
  family_of(config).build(plan);
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

LoadedModel::LoadedModel(const fs::path& path, const ModelOptions& options,
                         const Watcher& watcher) {
  check_options(options);
  const ModelFiles files(path);
  const Config& config = files.config();
  const Family& family = family_of(config);
  Loader plan(config, options.context_length);
  const Transformer planned = family.build(plan);
  check_context(options.context_length, planned.dimensions);
  const std::size_t vocab_size = planned.dimensions.vocab_size;
  const Config generation = files.generation_config();
  std::vector<Token> ends =
      end_tokens({config, plan.config(), generation}, options.extra_end_tokens, vocab_size);
  GenerationRules rules = read_generation_rules(generation, vocab_size);

  const Checkpoint checkpoint = files.checkpoint();
  plan.names().check_uses_all(checkpoint, config);
  const Element weights = plan.names().linear_element(checkpoint);
  const std::vector<Element> elements = plan.names().matrix_elements(checkpoint);
  const bool has_blocks = std::ranges::any_of(elements, is_quantised);
  const std::string dtype = has_blocks ? options.dtype : resolve_dtype(options.dtype, weights);
  const std::unique_ptr<Lora> lora = files.lora(options.adapter);
  if (has_blocks) refuse_rounding_again(path, dtype, lora != nullptr);

  const Formats formats = has_blocks ? formats_of_quantised(dtype) : *formats_of(dtype);
  Features needed = planned.needs.features;
  needed.merge(Features(plan.features()));
  needed.merge(features_of(formats));
  if (has_blocks) needed.insert(Feature::kQuantised);
  const std::size_t held = plan.names().bytes(checkpoint, /*with_those_left_on_disk=*/false);
  ChosenDevice chosen = choose_device(
      {.device = options.device,
       .formats = formats,
       .needed = std::move(needed),
       .threads = options.threads ? *options.threads : usable_cores(),
       .weight_bytes = weight_bytes(held, weights, formats.weights),
       .table_bytes = plan.names().bytes(checkpoint, /*with_those_left_on_disk=*/true) - held},
      profile);
  backend = std::move(chosen.backend);
  if (!chosen.warning.empty()) warnings.push_back(std::move(chosen.warning));
  Loader loader(plan, checkpoint, lora.get(), *backend, watcher);
  transformer = family.build(loader);
  if (lora)
    lora->check_all_merged([&](const std::string& name) { return plan.names().is_ignored(name); });

  const Dimensions& d = transformer.dimensions;
  StateShape shape = transformer.needs.state;
  shape.hidden_size = d.hidden_size;
  shape.element = formats.state;
  provenance = {
      .model = options.name.value_or(files.name()),
      .shape = shape,
      .weights = lora ? hash64(to_hex(lora->digest()), checkpoint.digest()) : checkpoint.digest(),
      .settings = hash64(family.name, loader.settings().value()),
      .tokenizer = files.tokenizer_hash(),
      .isa = backend->isa(),
      .family = backend->family(),
      .numerics = backend->numerics(),
      .products = dtype == name_of(formats.state) ? "" : dtype};

  page_bytes = backend->page_bytes(provenance.shape);
  page_count = count_pages(options.memory, backend->free_bytes(), chosen.memory, page_bytes);
  backend->open_pages(provenance.shape, page_count);
  if (!shape.recurrent.empty()) snapshot_pages = backend->extensions().snapshot_pages();

  info = {.architecture = family.name,
          .dtype = dtype,
          .device = backend->device(),
          .isa = backend->isa(),
          .threads = backend->threads(),
          .fingerprint = provenance.fingerprint(),
          .context_length =
              options.context_length.value_or(plan.short_context().value_or(d.context_length)),
          .vocab_size = d.vocab_size,
          .hidden_size = d.hidden_size,
          .layers = d.layers,
          .kv_heads = d.kv_heads,
          .head_dim = d.head_dim,
          .end_tokens = std::move(ends),
          .rules = std::move(rules),
          .weight_bytes = backend->weight_bytes(),
          .memory_budget = options.memory.value_or(page_count * page_bytes),
          .sliding_window = transformer.needs.sliding_window,
          .numerics = concat(provenance.family, "-", provenance.numerics),
          .longest_context = d.context_length,
          .snapshot_bytes = snapshot_pages * page_bytes,
          .snapshot_interval = snapshot_interval(snapshot_pages),
          .weights = formats.weights == WeightFormat::kAsStored ? names_of(elements) : dtype,
          .residual_size = d.residual_size,
          .has_head = transformer.head != nullptr};
  if (is_set("KVFORK_PROFILE")) profile.enable();
}

}  // namespace kvfork
