#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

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

  // Throws if the adapter holds a tensor that no merge() used, or that its config leaves out.
  void check_all_merged() const;
  // A hash of every update that was merged.
  std::uint64_t digest() const;

 private:
  struct Data;
  std::unique_ptr<Data> data_;
};

}  // namespace kvfork
