#include "adapters/learned_prefix.h"

#include <cstring>
#include <string>

#include "adapters/peft_folder.h"
#include "base/machine.h"
#include "base/text.h"
#include "formats/json.h"
#include "kvfork/error.h"
#include "tensor/row_reader.h"

namespace kvfork {
namespace {

using Kind = PrefixError::Kind;
using Shape = std::vector<std::size_t>;

constexpr const char* kTensorName = "prompt_embeddings";

// Whether the adapter holds keys and values, rather than input vectors.
bool holds_keys_values(const Config& config) {
  const std::string type = config.text("peft_type");
  if (type == "PREFIX_TUNING" || type == "CARTRIDGE") return true;
  if (type == "PROMPT_TUNING" || type == "P_TUNING") return false;
  throw PrefixError(
      Kind::kForeign,
      concat(config.origin(), " has peft_type ", excerpt(type), ", which is not a learned prefix. ",
             type == "LORA" ? "Give it as adapter= when loading the model."
                            : "Use PREFIX_TUNING, CARTRIDGE, PROMPT_TUNING or P_TUNING."));
}

void require_fit(const Config& config, const char* axes, const Shape& saved, const Shape& needed) {
  if (saved == needed) return;
  throw PrefixError(Kind::kMismatch,
                    concat("The learned prefix of ", config.origin(), " has shape ",
                           format_shape(saved), " (", axes, "), but this model needs ",
                           format_shape(needed), ". Load the model that it was trained on."));
}

// From [token, layer, 2, kv_head, head_dim] to [layer, 2, kv_head, token, head_dim].
std::vector<float> read_by_head(const TensorSource& saved, std::size_t head_dim) {
  const std::size_t length = saved.rows();
  const std::size_t head_bytes = head_dim * sizeof(float);
  std::vector<float> grouped(length * saved.columns());
  RowReader reader(saved, Element::kFloat32);
  for (std::size_t token = 0; token < length; ++token) {
    const std::byte* row = reader.read(token, 1);
    for (std::size_t head = 0; head < saved.columns() / head_dim; ++head) {
      std::memcpy(&grouped[(head * length + token) * head_dim], row + head * head_bytes,
                  head_bytes);
    }
  }
  return grouped;
}

void require_memory(const Config& config, const TensorSource& saved) {
  const std::size_t bytes = saved.rows() * saved.columns() * sizeof(float);
  if (bytes <= memory_limit()) return;
  throw OutOfMemory(concat("The learned prefix of ", config.origin(), " takes ",
                           format_bytes(bytes), ", and this machine or container has ",
                           format_bytes(memory_limit()), ". Train one with fewer virtual tokens."));
}

LearnedPrefix read(const std::filesystem::path& folder, const StateShape& shape) {
  const Config config = peft::read_config(folder);
  const bool is_keys_values = holds_keys_values(config);
  if (config.size("num_transformer_submodules", 1) != 1) {
    throw PrefixError(Kind::kMismatch,
                      concat(config.origin(), " sets num_transformer_submodules, so it is for an ",
                             "encoder-decoder model. Train it with task_type CAUSAL_LM."));
  }
  const Checkpoint tensors = peft::open_tensors(folder);
  const auto tensor = tensors.tensor(kTensorName);
  for (const std::string& name : tensors.names()) {
    if (name == kTensorName) continue;
    throw PrefixError(
        Kind::kUnusable,
        concat("The adapter in ", folder.string(), " also replaces the model's ", excerpt(name),
               ", which a prefix cannot do. Train it with task_type CAUSAL_LM, and with neither ",
               "modules_to_save nor new tokens."));
  }

  require_memory(config, *tensor);
  const std::size_t length = config.size("num_virtual_tokens");
  if (!is_keys_values) {
    require_fit(config, "tokens, hidden size", tensor->shape(), {length, shape.hidden_size});
    return {.length = length, .embeddings = read_floats(*tensor), .keys_values = {}};
  }
  // The width alone would let 32 heads of 16 pass for 8 heads of 64.
  const std::size_t heads = config.size("num_attention_heads");
  const auto [kv_heads, head_dim] = shape.common_layer();
  require_fit(config, "tokens, layers, 2, KV heads, head size",
              {length, config.size("num_layers"), 2, heads, config.size("token_dim") / heads},
              {length, shape.layers.size(), 2, kv_heads, head_dim});
  require_fit(config, "tokens, keys and values of every layer", tensor->shape(),
              {length, shape.layers.size() * 2 * kv_heads * head_dim});
  return {.length = length, .embeddings = {}, .keys_values = read_by_head(*tensor, head_dim)};
}

}  // namespace

LearnedPrefix read_learned_prefix(const std::filesystem::path& folder, const StateShape& shape) {
  try {
    return read(folder, shape);
  } catch (const ModelError& error) {
    throw PrefixError(peft::has_config(folder) ? Kind::kDamaged : Kind::kIo, error.what());
  }
}

}  // namespace kvfork
