#include "engine/load/loaded_model.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <new>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "adapters/peft_folder.h"
#include "base/allocation.h"
#include "base/hash.h"
#include "base/machine.h"
#include "base/text.h"
#include "engine/load/devices.h"
#include "formats/json.h"
#include "formats/model_file.h"
#include "kvfork/error.h"
#include "model/families/families.h"
#include "model/generation_config.h"

namespace kvfork {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMaxThreads = 1024;
constexpr std::size_t kMaxTokenizerBytes = 256'000'000;

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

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

Config read_config(const fs::path& folder) {
  if (!is_there(folder / "config.json")) {
    throw ModelError(concat("There is no config.json in ", folder.string(),
                            ". Give a folder as transformers' save_pretrained writes it."));
  }
  Config config = Config::read(folder / "config.json");
  const std::string single = "model.safetensors";
  const std::string named = config.text("transformers_weights", single);
  if (named != single && (named != single + ".index.json" || is_there(folder / single))) {
    throw ModelError(concat(config.origin(), " sets transformers_weights to ", excerpt(named),
                            ", but only the usual names are read. Load the model in transformers "
                            "and call save_pretrained."));
  }
  return config;
}

std::unique_ptr<Lora> open_lora(const fs::path& folder, const std::optional<fs::path>& adapter) {
  if (adapter) return std::make_unique<Lora>(*adapter);
  try {
    return peft::has_config(folder) ? std::make_unique<Lora>(folder) : nullptr;
  } catch (const ModelError& error) {
    throw ModelError(concat(error.what(), " An adapter in a model's folder is applied to it: to ",
                            "load the model alone, move adapter_config.json elsewhere."));
  }
}

// float16 runs as float32, widened in registers: rounding it to bfloat16 would lose three bits.
std::string resolve_dtype(const std::string& asked, Element weights) {
  if (asked != "auto") return asked;
  return weights == Element::kBFloat16 ? "bfloat16" : "float32";
}

// About what the checkpoint takes once it is loaded.
std::size_t weight_bytes(std::size_t bytes, Element stored, WeightFormat format) {
  if (format == WeightFormat::kAsStored) return bytes;
  return bytes / size_of(stored) * (format == WeightFormat::kInt8 ? 1 : 2);
}

// The first of these sets of files that the folder has decides how text becomes ids.
std::uint64_t tokenizer_hash(const fs::path& folder) {
  const auto contents = [&](const char* name) {
    std::error_code ignored;
    const bool is_empty = !is_there(folder / name) || fs::is_empty(folder / name, ignored);
    return is_empty ? std::string() : read_model_file(folder / name, kMaxTokenizerBytes);
  };
  if (is_there(folder / "tokenizer.json")) return hash64(contents("tokenizer.json"));
  return hash64(contents("merges.txt"), hash64(contents("vocab.json")));
}

// Older models have these settings in config.json.
Config read_generation_config(const fs::path& folder, const Config& config) {
  const fs::path file = folder / "generation_config.json";
  return is_there(file) ? Config::read(file) : config;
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

void check_config(const fs::path& folder) try {
  const Config config = read_config(folder);
  Loader plan(config);
  family_of(config).build(plan);
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

LoadedModel::LoadedModel(const fs::path& folder, const ModelOptions& options,
                         const Watcher& watcher) {
  check_options(options);
  const Config config = read_config(folder);
  const Family& family = family_of(config);
  Loader plan(config, options.context_length);
  const Transformer planned = family.build(plan);
  check_context(options.context_length, planned.dimensions);
  const std::size_t vocab_size = planned.dimensions.vocab_size;
  const Config generation = read_generation_config(folder, config);
  std::vector<Token> ends =
      end_tokens({config, plan.config(), generation}, options.extra_end_tokens, vocab_size);
  GenerationRules rules = read_generation_rules(generation, vocab_size);

  const Checkpoint checkpoint = Checkpoint::open_folder(folder);
  plan.names().check_uses_all(checkpoint, config);
  const Element weights = plan.names().linear_element(checkpoint);
  const std::string dtype = resolve_dtype(options.dtype, weights);
  const std::unique_ptr<Lora> lora = open_lora(folder, options.adapter);

  const Formats formats = *formats_of(dtype);
  Features needed = planned.needs.features;
  needed.merge(Features(plan.features()));
  needed.merge(features_of(formats));
  ChosenDevice chosen =
      choose_device({.device = options.device,
                     .formats = formats,
                     .needed = std::move(needed),
                     .threads = options.threads ? *options.threads : usable_cores(),
                     .weight_bytes = weight_bytes(
                         plan.names().bytes(checkpoint, /*with_those_left_on_disk=*/false), weights,
                         formats.weights)},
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
      .model = options.name.value_or(
          (fs::absolute(folder) / "").lexically_normal().parent_path().filename()),
      .shape = shape,
      .weights = lora ? hash64(to_hex(lora->digest()), checkpoint.digest()) : checkpoint.digest(),
      .settings = hash64(family.name, loader.settings().value()),
      .tokenizer = tokenizer_hash(folder),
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
          .snapshot_interval = snapshot_interval(snapshot_pages)};
  if (is_set("KVFORK_PROFILE")) profile.enable();
}

}  // namespace kvfork
