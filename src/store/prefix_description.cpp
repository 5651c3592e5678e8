#include "store/prefix_description.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <string_view>
#include <vector>

#include "base/arithmetic.h"
#include "base/hash.h"
#include "base/text.h"
#include "formats/errors.h"

namespace kvfork {
namespace {

constexpr std::size_t kMaxTokens = std::size_t{1} << 24;
constexpr std::size_t kMaxLayers = 4096;
constexpr std::size_t kMaxTokenBytes = std::size_t{1} << 24;
constexpr std::size_t kMaxSnapshotBytes = std::size_t{1} << 32;
constexpr std::size_t kMaxAnnotationBytes = std::size_t{1} << 28;

void check_limits(const StateShape& shape, std::size_t tokens, std::size_t snapshots,
                  std::size_t annotation_bytes) {
  if (tokens == 0 || tokens > kMaxTokens) {
    throw FormatError(concat("it has ", tokens, " tokens, and a file holds 1 to ", kMaxTokens));
  }
  // In floating point, where the sizes that a header claims cannot overflow.
  double keys = 0;
  for (const auto [kv_heads, head_dim] : shape.layers) {
    keys += 1.0 * kv_heads * head_dim * size_of(shape.element);
  }
  const double hidden = 1.0 * shape.hidden_size * sizeof(float);
  if (keys == 0 || hidden == 0 || 2 * keys + hidden > kMaxTokenBytes) {
    throw FormatError(concat("the states of each token are empty, or take more than ",
                             format_bytes(kMaxTokenBytes)));
  }
  double snapshot = 0;
  for (const auto [heads, rows, columns] : shape.recurrent) {
    snapshot += 1.0 * heads * rows * columns * sizeof(float);
  }
  if (snapshots > (snapshot > 0 ? tokens : 0) || snapshot > kMaxSnapshotBytes) {
    throw FormatError(concat("its snapshots are empty, outnumber its tokens, or take more than ",
                             format_bytes(kMaxSnapshotBytes), " each"));
  }
  if (annotation_bytes > kMaxAnnotationBytes) {
    throw FormatError(concat("its annotation takes ", format_bytes(annotation_bytes),
                             ", and the limit is ", format_bytes(kMaxAnnotationBytes)));
  }
}

// Wider elements come first, so that every tensor is aligned.
SafetensorsHeader plan_tensors(const StateShape& shape, std::size_t tokens, std::size_t snapshots,
                               std::size_t annotation_bytes) {
  check_limits(shape, tokens, snapshots, annotation_bytes);
  SafetensorsHeader container;
  container.append("checksums", "U64", {ceil_div(tokens, kFileBlockTokens)});
  container.append("token_ids", "I32", {tokens});
  std::vector<std::size_t> keys{tokens, shape.key_bytes() / size_of(shape.element)};
  if (format_for(shape) == 1) {
    keys = {tokens, shape.layers.size(), shape.layers[0].kv_heads, shape.layers[0].head_dim};
  } else {
    container.append("snapshot_index", "U32", {snapshots, 2});
    container.append("snapshots", "F32", {snapshots, shape.snapshot_floats()});
  }
  container.append("hidden", "F32", {tokens, shape.hidden_size});
  container.append("keys", dtype_of(shape.element), keys);
  container.append("values", dtype_of(shape.element), keys);
  container.append("annotation", "U8", {annotation_bytes});
  return container;
}

const TensorEntry& find_tensor(const SafetensorsHeader& container, std::string_view name,
                               std::size_t dimensions) {
  const auto found = std::ranges::find(container.tensors, name, &TensorEntry::name);
  if (found == container.tensors.end() || found->shape.size() != dimensions) {
    throw FormatError(concat("it has no valid tensor \"", name, "\""));
  }
  return *found;
}

const std::string& find_text(const SafetensorsHeader& container, std::string_view key,
                             const std::string* fallback = nullptr) {
  for (const auto& [name, text] : container.metadata) {
    if (name == key) return text;
  }
  if (fallback != nullptr) return *fallback;
  throw FormatError(concat("its metadata has no \"", key, "\""));
}

template <typename Number>
Number find_number(const SafetensorsHeader& container, std::string_view key, int base = 10) {
  const std::string& text = find_text(container, key);
  Number number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number, base);
  if (error != std::errc() || end != text.data() + text.size()) {
    throw FormatError(concat("its \"", key, "\" is not a valid number"));
  }
  return number;
}

// Lists such as "2x64,1x128,", each with kSize numbers.
template <std::size_t kSize>
std::vector<std::array<std::size_t, kSize>> find_shapes(const SafetensorsHeader& container,
                                                        std::string_view key) {
  const std::string& text = find_text(container, key);
  std::vector<std::array<std::size_t, kSize>> shapes;
  const char* const end = text.data() + text.size();
  for (const char* at = text.data(); at != end;) {
    std::array<std::size_t, kSize>& shape = shapes.emplace_back();
    for (std::size_t i = 0; i < kSize; ++i, ++at) {
      at = std::from_chars(at, end, shape[i]).ptr;
      if (shape[i] == 0 || at == end || *at != (i + 1 < kSize ? 'x' : ',')) {
        throw FormatError(concat("its \"", key, "\" is not a list of shapes"));
      }
    }
  }
  return shapes;
}

StateShape decode_shape(const SafetensorsHeader& container, bool is_uniform) {
  const TensorEntry& keys = find_tensor(container, "keys", is_uniform ? 4 : 2);
  const std::optional<Element> element = element_of(keys.dtype);
  if (!element) throw FormatError("its keys are of an unknown dtype");
  StateShape shape(0, 0, 0, find_tensor(container, "hidden", 2).shape[1], *element);
  if (is_uniform) {
    if (keys.shape[1] > kMaxLayers) {
      throw FormatError(concat("it has ", keys.shape[1], " layers, and the limit is ", kMaxLayers));
    }
    shape.layers.assign(keys.shape[1], {keys.shape[2], keys.shape[3]});
    return shape;
  }
  for (const auto& [kv_heads, head_dim] : find_shapes<2>(container, "layers")) {
    shape.layers.push_back({kv_heads, head_dim});
  }
  for (const auto& [heads, rows, columns] : find_shapes<3>(container, "recurrent")) {
    shape.recurrent.push_back({heads, rows, columns});
  }
  return shape;
}

Provenance decode_provenance(const SafetensorsHeader& container, const StateShape& shape) {
  const std::string isa = find_text(container, "isa");
  const std::string absent;
  return {.model = find_text(container, "model"),
          .shape = shape,
          .weights = find_number<std::uint64_t>(container, "weights", 16),
          .settings = find_number<std::uint64_t>(container, "settings", 16),
          .tokenizer = find_number<std::uint64_t>(container, "tokenizer", 16),
          .isa = isa,
          .family = find_text(container, "family", &isa),
          .numerics = find_number<std::uint32_t>(container, "numerics"),
          .products = find_text(container, "products", &absent)};
}

}  // namespace

SafetensorsHeader describe_prefix(const PrefixHeader& header, const std::string& stored_as,
                                  std::uint64_t checksum) {
  const Provenance& provenance = header.provenance;
  SafetensorsHeader container = plan_tensors(provenance.shape, header.tokens.size(),
                                             header.snapshots.size(), header.annotation.size());
  container.metadata = {{"format", "kvfork.prefix"},
                        {"version", std::to_string(format_for(provenance.shape))},
                        {"checksum", to_hex(checksum)},
                        {"model", provenance.model},
                        {"weights", to_hex(provenance.weights)},
                        {"settings", to_hex(provenance.settings)},
                        {"tokenizer", to_hex(provenance.tokenizer)},
                        {"isa", provenance.isa},
                        {"numerics", std::to_string(provenance.numerics)},
                        {"reproducible", header.reproducible ? "true" : "false"},
                        {"first_hidden", std::to_string(header.first_hidden)},
                        {"stored_as", stored_as}};
  if (provenance.family != provenance.isa) {
    container.metadata.emplace_back("family", provenance.family);
  }
  if (!provenance.products.empty()) {
    container.metadata.emplace_back("products", provenance.products);
  }
  if (provenance.shape.is_uniform()) return container;
  std::string layers;
  for (const LayerShape& layer : provenance.shape.layers) {
    layers += concat(layer.kv_heads, "x", layer.head_dim, ",");
  }
  std::string parts;
  for (const StatePart& part : provenance.shape.recurrent) {
    parts += concat(part.heads, "x", part.rows, "x", part.columns, ",");
  }
  container.metadata.emplace_back("layers", layers);
  container.metadata.emplace_back("recurrent", parts);
  return container;
}

PrefixDescription read_description(const SafetensorsHeader& container) {
  PrefixDescription found;
  const bool is_uniform = find_number<std::uint32_t>(container, "version") == 1;
  found.header.provenance = decode_provenance(container, decode_shape(container, is_uniform));
  if (!is_uniform) found.snapshots = find_tensor(container, "snapshot_index", 2).shape[0];
  found.header.reproducible = find_text(container, "reproducible") == "true";
  found.header.first_hidden = find_number<std::size_t>(container, "first_hidden");
  found.tokens = find_tensor(container, "token_ids", 1).shape[0];
  found.annotation_bytes = find_tensor(container, "annotation", 1).shape[0];
  found.stored_as = find_text(container, "stored_as");
  const StateShape& shape = found.header.provenance.shape;
  const SafetensorsHeader planned =
      plan_tensors(shape, found.tokens, found.snapshots, found.annotation_bytes);
  // Empty tensors have no order among themselves.
  if (!std::ranges::is_permutation(container.tensors, planned.tensors)) {
    throw FormatError("its tensors do not fit one another");
  }
  return found;
}

}  // namespace kvfork
