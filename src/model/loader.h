#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "adapters/lora.h"
#include "backend/backend.h"
#include "formats/checkpoint.h"
#include "formats/config.h"
#include "kvfork/types.h"
#include "model/dimensions.h"
#include "model/settings_hash.h"
#include "model/tensor_names.h"

namespace kvfork {

// One of transformers' linear modules.
struct Module {
  std::string name;  // Its full path, such as "model.layers.0.mlp.up_proj".
  std::size_t outputs = 0;
  bool bias = false;
  // The stored row of each output, for a fused module that is cut at load. Empty is as stored.
  std::span<const std::size_t> order;
};

// A matrix with its sizes, which a dry run knows too.
struct Linear {
  std::unique_ptr<const Matrix> matrix;
  std::size_t inputs = 0;
  std::size_t outputs = 0;  // Of all its modules.

  double work() const { return static_cast<double>(inputs * outputs); }
};

// The same matrix twice, if they are tied.
struct Vocabulary {
  std::shared_ptr<const Matrix> embeddings;
  std::shared_ptr<const Matrix> head;
};

// Takes tensors from a checkpoint to a backend: finds them, checks their shapes against the config,
// and merges a LoRA. Every fault is a ModelError.
class Loader {
 public:
  // `lora` may be null. The watcher counts bytes.
  Loader(const Config& config, const Checkpoint& checkpoint, Lora* lora, Backend& backend,
         Watcher watcher);
  // For a dry run, which checks the config, lists the tensors that it has a place for, and learns
  // what the blocks need. Every matrix and norm that it gives is null.
  explicit Loader(const Config& config) : config_(&config) {}

  const Config& config() const { return *config_; }
  TensorNames& names() { return names_; }
  SettingsHash& settings() { return settings_; }

  // The modules' outputs side by side.
  Linear linear(std::initializer_list<Module> modules, std::size_t inputs, Output output);
  // GPT-2's kind of linear module, whose weight is [inputs, outputs].
  Linear conv1d(const Module& module, std::size_t inputs, Output output);
  std::unique_ptr<const Matrix> table(const std::string& module, std::size_t rows,
                                      std::size_t width);
  std::unique_ptr<const Norm> rms_norm(const std::string& module, std::size_t width,
                                       double epsilon);
  std::unique_ptr<const Norm> layer_norm(const std::string& module, std::size_t width,
                                         double epsilon);
  Vocabulary vocabulary(const Dimensions& dimensions, const std::string& embeddings,
                        bool tied_by_default);

  // Reads and notes the norms' epsilon.
  double epsilon(const std::string& key, double fallback);
  [[noreturn]] void refuse(const std::string& setting, const std::string& supported) const;

 private:
  // Lists a module's tensors in a dry run, and returns whether this is one.
  bool expect_if_dry(const std::string& module, bool bias, bool is_linear = false);
  std::shared_ptr<const TensorSource> tensor(const std::string& name,
                                             const std::vector<std::size_t>& shape) const;
  std::vector<float> floats(const std::string& name, std::size_t count) const;
  Linear pack(std::span<const Module> modules, std::size_t inputs, MatrixSource source);

  const Config* config_;
  const Checkpoint* checkpoint_ = nullptr;
  Lora* lora_ = nullptr;
  Backend* backend_ = nullptr;
  Watcher watcher_;
  TensorNames names_;
  SettingsHash settings_;
};

}  // namespace kvfork
