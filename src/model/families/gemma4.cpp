// Gemma 4: Gemma 3 with wider heads in its global layers, last layers that borrow earlier ones'
// keys, an input of its own for each layer, and sometimes experts beside the MLP.
#include <array>
#include <cmath>
#include <cstdlib>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/text.h"
#include "formats/json.h"
#include "model/blocks/experts.h"
#include "model/blocks/per_layer_inputs.h"
#include "model/blocks/residual.h"
#include "model/families/families.h"
#include "model/families/gemma_parts.h"

namespace kvfork {
namespace {

class Gemma4 {
 public:
  explicit Gemma4(Loader& loader)
      : loader_(&loader),
        parts_(gemma_parts(loader, R"({"vocab_size": 262144, "num_hidden_layers": 30,
            "max_position_embeddings": 131072, "sliding_window": 512, "global_head_dim": 512,
            "vocab_size_per_layer_input": 262144, "hidden_size_per_layer_input": 256,
            "rope_parameters": {"sliding_attention": {"rope_theta": 1e4}, "full_attention":
                {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}}})",
                           /*norm_offset=*/0)),
        common_(parts_.dimensions),
        first_shared_(common_.layers - static_cast<std::size_t>(config().number_in(
                                           "num_kv_shared_layers", {0, common_.layers - 1.0}, 0))) {
  }

  Transformer build() {
    if (const auto section = config().section("per_layer_config")) read_per_layer(*section);
    const char* key = "hidden_size_per_layer_input";
    const std::size_t slice =
        config().is_enabled(key) ? loader_->size(key, common_.hidden_size) : 0;
    std::size_t inputs = 0;
    const auto add_layer = [&](Transformer& model, std::size_t layer) {
      if (layer == 0 && slice > 0) {
        inputs = model.needs.lasting++;
        model.add(PerLayerInputsBlock(*loader_, common_, slice, parts_.epsilon, inputs));
      }
      parts_.dimensions = dimensions_of(layer);
      model.add(attention(layer, model.needs));
      if (config().flag("enable_moe_block", false)) {
        model.add(experts(layer));
      } else {
        model.add(parts_.mlp(layer, /*bias=*/false));
      }
      if (slice > 0) model.add(gate(layer, slice, inputs));
      const std::vector<float> scalar = loader_->floats(parts_.path(layer, "layer_scalar"), {1});
      model.add(ScaleBlock(scalar.empty() ? 1 : scalar[0]));
    };
    return parts_.stack(add_layer, gemma_scales(*loader_, parts_));
  }

 private:
  // The layers that slide, or those that do not.
  struct Kind {
    std::optional<Rope> rope;
    LayerShape shape;
    std::optional<std::size_t> lasting;
    std::optional<std::size_t> keys;  // Those of the last that has its own.
  };

  const Config& config() const { return loader_->config(); }

  bool slides(std::size_t layer) const {
    return parts_.slides(layer, (layer + 1) % 6 != 0) && layer + 1 < common_.layers;
  }

  void read_per_layer(const Config& section) {
    for (const std::string& number : section.keys()) {
      char* end = nullptr;
      const std::size_t layer = std::strtoull(number.c_str(), &end, 10);
      if (number.empty() || *end != '\0' || layer >= common_.layers) {
        loader_->refuse(excerpt(number) + " in per_layer_config", "the numbers of its layers");
      }
      const Config changes = *section.section(number);
      for (const std::string& key : changes.keys()) {
        if (key == "head_dim" || key == "num_key_value_heads") continue;
        loader_->refuse(excerpt(key) + " in per_layer_config", "head_dim and num_key_value_heads");
      }
      per_layer_.insert_or_assign(layer, changes);
    }
  }

  Dimensions dimensions_of(std::size_t layer) const {
    Dimensions own = common_;
    if (layer >= first_shared_ && config().flag("use_double_wide_mlp", false)) own.mlp_size *= 2;
    if (const auto found = per_layer_.find(layer); found != per_layer_.end()) {
      own.head_dim = found->second.size("head_dim", own.head_dim);
      own.kv_heads = found->second.size("num_key_value_heads", own.kv_heads);
    } else if (!config().has("per_layer_config") && !slides(layer)) {
      own.head_dim = config().size("global_head_dim");
      if (config().flag("attention_k_eq_v", false)) {
        own.kv_heads = config().size("num_global_key_value_heads", own.kv_heads);
      }
    }
    check_dimensions(own, config());
    return own;
  }

  AttentionBlock attention(std::size_t layer, Needs& needs) {
    const bool is_local = slides(layer);
    const bool borrows = layer >= first_shared_;
    const LayerShape shape = {parts_.dimensions.kv_heads, parts_.dimensions.head_dim};
    Kind& kind = kinds_[is_local ? 1 : 0];
    if (!kind.rope) {
      kind.rope = parts_.rope({.layer_type = is_local ? "sliding_attention" : "full_attention"});
      kind.shape = shape;
      if (first_shared_ < common_.layers) kind.lasting = needs.lasting++;
    }
    if (shape != kind.shape || (borrows && !kind.keys)) {
      loader_->refuse(concat("the keys of layer ", layer),
                      "one shape for each type of layer, whose first has keys of its own");
    }

    const bool bias = config().flag("attention_bias", false);
    const auto module = [&](const char* name, std::size_t outputs) {
      return Module{parts_.path(layer, concat("self_attn.", name)), outputs, bias};
    };
    std::vector<Module> qkv = {module("q_proj", common_.heads * shape.head_dim)};
    if (!borrows) {
      const bool key_is_value = !is_local && config().flag("attention_k_eq_v", false);
      qkv.push_back(module("k_proj", shape.width()));
      qkv.push_back(module(key_is_value ? "k_proj" : "v_proj", shape.width()));
    }
    AttentionBlock block = parts_.attention(layer, *kind.rope, qkv, bias);
    parts_.norm_heads(block, layer, "self_attn.q_norm", borrows ? nullptr : "self_attn.k_norm");
    block.attention.scale = 1;
    block.attention.window = parts_.window(is_local);
    block.attention.shares_keys = borrows;
    block.lasting = kind.lasting;
    if (borrows) {
      block.attention.layer = *kind.keys;
      for (const char* stray : {"k_proj", "v_proj", "k_norm"}) {
        loader_->names().ignore_module(concat("layers.", layer, ".self_attn.", stray));
      }
    } else {
      kind.keys = needs.state.layers.size();
      block.column_norms.push_back(
          {block.query_width() + shape.width(), shape.width(),
           loader_->rms_norm(std::vector(shape.head_dim, 1.0F), parts_.epsilon)});
    }
    return block;
  }

  ExpertsBlock experts(std::size_t layer) {
    const std::size_t width = common_.hidden_size;
    ExpertsBlock block(*loader_, common_, "num_experts", "top_k_experts");
    std::vector<float> gains = loader_->floats(parts_.path(layer, "router.scale"), {width});
    for (float& gain : gains) gain /= std::sqrt(static_cast<float>(width));
    block.router_norm = loader_->rms_norm(std::move(gains), parts_.epsilon);
    block.router = loader_->router({parts_.path(layer, "router.proj"), block.count}, width);
    block.experts.routing.scales =
        loader_->floats(parts_.path(layer, "router.per_expert_scale"), {block.count});
    block.norm = parts_.norm(layer, "pre_feedforward_layernorm_2");
    block.load(*loader_, parts_.path(layer, "experts"), width,
               config().size("moe_intermediate_size"), Output::kGeGlu);
    block.experts_norm = parts_.norm(layer, "post_feedforward_layernorm_2");
    // The MLP's last norm moves out, to the sum of the two.
    block.shared.emplace(parts_.mlp(layer, /*bias=*/false));
    block.out_norm =
        std::exchange(block.shared->out_norm, parts_.norm(layer, "post_feedforward_layernorm_1"));
    return block;
  }

  PerLayerGateBlock gate(std::size_t layer, std::size_t slice, std::size_t inputs) {
    const std::size_t width = common_.hidden_size;
    PerLayerGateBlock block;
    block.lasting = inputs;
    block.layer = layer;
    block.gate = loader_->linear({{parts_.path(layer, "per_layer_input_gate"), slice}}, width,
                                 Output::kGeluTanh);
    block.out = loader_->linear({{parts_.path(layer, "per_layer_projection"), width}}, slice,
                                Output::kPlain);
    block.out_norm = parts_.norm(layer, "post_per_layer_input_norm");
    return block;
  }

  Loader* loader_;
  LlamaParts parts_;
  Dimensions common_;
  std::size_t first_shared_;  // The first layer that has no keys of its own.
  std::map<std::size_t, Config> per_layer_;
  std::array<Kind, 2> kinds_;
};

}  // namespace

Transformer build_gemma4(Loader& loader) { return Gemma4(loader).build(); }

}  // namespace kvfork
