#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "model/blocks/attention.h"
#include "model/blocks/mlp.h"
#include "model/loader.h"
#include "model/transformer.h"

namespace kvfork {

// The blocks of Llama and its descendants: RMS norms, grouped queries with RoPE, and SwiGLU.
class LlamaParts {
 public:
  // What a family's config means by leaving a key out.
  struct Defaults {
    std::size_t context_length = 0;
    std::optional<std::size_t> kv_heads;  // Else as many as the query heads.
    std::optional<std::size_t> head_dim;  // Else hidden_size over the heads.
  };

  LlamaParts(Loader& loader, const Defaults& defaults);

  // The embeddings, what `add_layer` adds for each layer, the final norm and the head.
  Transformer stack(const std::function<void(Transformer& model, std::size_t layer)>& add_layer);

  AttentionBlock attention(std::size_t layer, bool qkv_bias, bool out_bias);
  MlpBlock mlp(std::size_t layer, bool bias);
  // A norm of one head, such as "q_norm".
  std::unique_ptr<const Norm> head_norm(std::size_t layer, const std::string& name);

  // The layer's window, or 0: the config's if layer_types says that the layer slides, or else if
  // `slides` does.
  std::size_t window(std::size_t layer, bool slides);
  // Qwen's rule, under which only the upper layers slide, and only on request.
  std::size_t qwen_window(std::size_t layer);

 private:
  Loader* loader_;
  Dimensions dimensions_;
  std::shared_ptr<const std::vector<float>> frequencies_;
  double epsilon_;
};

}  // namespace kvfork
