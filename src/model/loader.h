#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "adapters/lora.h"
#include "backend/backend.h"
#include "formats/checkpoint.h"
#include "formats/config.h"
#include "kvfork/types.h"
#include "model/transformer.h"

namespace kvfork {

// One of transformers' linear modules.
struct Module {
  std::string name;  // Its full path, such as "model.layers.0.mlp.up_proj".
  std::size_t outputs = 0;
  bool bias = false;
};

// Takes tensors from a checkpoint to a backend: finds them, checks their shapes against the config,
// and merges a LoRA. Every fault is a ModelError.
class Loader {
 public:
  // `lora` may be null. The watcher counts bytes.
  Loader(const Config& config, const Checkpoint& checkpoint, Lora* lora, Backend& backend,
         Watcher watcher);
  // For a dry run, which checks the config and lists the tensors that it has a place for. Every
  // matrix and norm that it gives is null.
  explicit Loader(const Config& config) : config_(&config) {}

  const Config& config() const { return *config_; }

  // The modules' outputs side by side.
  std::unique_ptr<const Matrix> linear(std::initializer_list<Module> modules, std::size_t inputs,
                                       Output output);
  // GPT-2's kind of linear module, whose weight is [inputs, outputs].
  std::unique_ptr<const Matrix> conv1d(const Module& module, std::size_t inputs, Output output);
  std::unique_ptr<const Matrix> table(const std::string& module, std::size_t rows,
                                      std::size_t width);
  std::unique_ptr<const Norm> rms_norm(const std::string& module, std::size_t width,
                                       double epsilon);
  std::unique_ptr<const Norm> layer_norm(const std::string& module, std::size_t width,
                                         double epsilon);
  // Sets the embeddings and the head, as one matrix if they are tied.
  void vocabulary(Transformer& transformer, const std::string& embeddings, bool tied_by_default);

  // Reads and notes the norms' epsilon.
  double epsilon(const std::string& key, double fallback);
  // Throws for sizes that do not fit together, or that are past the limits.
  void check(const Dimensions& dimensions) const;
  [[noreturn]] void refuse(const std::string& setting, const std::string& supported) const;

  // After a dry run: throws if the checkpoint has a weight that the config has no place for.
  void check_uses_all(const Checkpoint& checkpoint) const;

  // Records a setting that changes the numbers. Saved prefixes hold the hash of these records, so
  // their names, values and order can never change.
  void note(std::string_view setting, double value);
  std::uint64_t settings_hash() const;

 private:
  // Lists a module's tensors in a dry run, and returns whether this is one.
  bool only_plans(const std::string& module, bool bias);
  std::shared_ptr<const TensorSource> tensor(const std::string& name,
                                             const std::vector<std::size_t>& shape) const;
  std::vector<float> floats(const std::string& name, std::size_t count) const;
  std::unique_ptr<const Matrix> pack(std::span<const Module> modules, std::size_t inputs,
                                     MatrixSource source);

  const Config* config_;
  const Checkpoint* checkpoint_ = nullptr;
  Lora* lora_ = nullptr;
  Backend* backend_ = nullptr;
  Watcher watcher_;
  std::string notes_;
  std::vector<std::string> planned_;
};

}  // namespace kvfork
