#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "model/blocks/attention.h"
#include "model/blocks/mlp.h"
#include "model/blocks/rope.h"
#include "model/loader.h"
#include "model/transformer.h"

namespace kvfork {

// How a family lays out and names what Llama has. A null is a norm or a key that it lacks.
struct Layout {
  const char* epsilon_key = "rms_norm_eps";
  const char* activation_key = "hidden_act";
  Output activation = Output::kSwiGlu;
  float norm_offset = 0;  // Norms multiply by this plus their weights.

  const char* embeddings = "model.embed_tokens";
  const char* final_norm = "model.norm";
  // The rest lie within a layer. A list of one is a module that fuses all.
  const char* attention_norm = "input_layernorm";
  std::vector<const char*> qkv = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"};
  const char* attention_out = "self_attn.o_proj";
  const char* norm_after_attention = nullptr;
  const char* mlp_norm = "post_attention_layernorm";
  std::vector<const char*> up = {"mlp.gate_proj", "mlp.up_proj"};
  const char* down = "mlp.down_proj";
  const char* norm_after_mlp = nullptr;
};

// The blocks of Llama and its descendants: RMS norms, grouped queries, and a gated MLP. A family
// may change the public members between blocks.
class LlamaParts {
 public:
  using AddLayer = std::function<void(Transformer& model, std::size_t layer)>;

  // `defaults` is for Loader::use_defaults().
  LlamaParts(Loader& loader, std::string_view defaults, Layout names = {});

  // The embeddings, what `add_layer` adds for each layer, the final norm and the head.
  Transformer stack(const AddLayer& add_layer, VocabularyScales scales = {});

  Rope rope(const RopeKeys& keys = {}) const;
  AttentionBlock attention(std::size_t layer, const Rope& rope, bool qkv_bias, bool out_bias);
  // With these modules in place of the layout's.
  AttentionBlock attention(std::size_t layer, const Rope& rope, const std::vector<Module>& qkv,
                           bool out_bias);
  // Gives each query head and each key head a norm.
  void norm_heads(AttentionBlock& block, std::size_t layer, const char* query = "self_attn.q_norm",
                  const char* key = "self_attn.k_norm");
  MlpBlock mlp(std::size_t layer, bool bias);
  // As wide as the hidden state, if `width` is 0. Null if `module` is.
  std::unique_ptr<const Norm> norm(std::size_t layer, const char* module, std::size_t width = 0);
  static std::string path(std::size_t layer, const std::string& module);

  // Whether layer_types gives the layer the type `special` rather than full attention. Without that
  // list, `by_default` says.
  bool is_of_type(std::size_t layer, const std::string& special, bool by_default) const;
  bool slides(std::size_t layer, bool by_default) const {
    return is_of_type(layer, "sliding_attention", by_default);
  }
  // The config's window if the layer slides, or else 0.
  std::size_t window(bool is_sliding);
  // Qwen's rule, under which only the upper layers slide, and only on request.
  std::size_t qwen_window(std::size_t layer);

  Layout layout;
  Dimensions dimensions;
  double epsilon = 0;
  float branch_scale = 1;  // Multiplies what attention and the MLP add to the residual stream.

 private:
  Linear branch_end(const Module& module, std::size_t inputs, const char* norm_after);

  Loader* loader_;
};

}  // namespace kvfork
