#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "adapters/low_rank_update.h"
#include "tensor/tensor_source.h"

namespace kvfork {

// A PEFT LoRA adapter, merged into the weights as they are read. Every fault is a ModelError, and
// an option that would change the result but is not implemented is refused by name.
class Lora {
 public:
  explicit Lora(const std::filesystem::path& folder);
  ~Lora();

  // `weight` plus the adapter's update to `module`, in float32; or `weight` itself if there is
  // none. `module` is transformers' full path, such as "transformer.h.0.attn.c_attn". `transposed`
  // says that the weight is [in, out].
  std::shared_ptr<const TensorSource> merge(const std::string& module,
                                            std::shared_ptr<const TensorSource> weight,
                                            bool transposed);

  // The update to a parameter such as "model.layers.0.mlp.experts.down_proj", if there is one.
  std::optional<StackedUpdate> stacked(const std::string& parameter, std::size_t experts,
                                       std::size_t inputs, std::size_t outputs);

  // Throws if the adapter holds a tensor that no merge() used, or that its config leaves out.
  // Those of the parts of a model that are not run are harmless.
  void check_all_merged(const std::function<bool(const std::string&)>& is_harmless = {}) const;
  // A hash of every update that was merged.
  std::uint64_t digest() const;

 private:
  struct Data;
  std::unique_ptr<Data> data_;
};

}  // namespace kvfork
