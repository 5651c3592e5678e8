#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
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
  // The stored rows to take, for a fused module that is cut at load. Empty is all, as stored.
  std::span<const std::size_t> order;
  // For an expert that is stored by itself, its part of an update to the whole stack.
  std::optional<LowRankUpdate> update;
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

struct VocabularyScales {
  float embeddings = 1;
  float logits = 1;
  float logit_cap = 0;  // 0 is none.
};

// Takes tensors from a checkpoint to a backend: finds them, checks their shapes against the config,
// and merges a LoRA. Every fault is a ModelError.
class Loader {
 public:
  // For a dry run, which checks the config, lists the tensors that it has a place for, and learns
  // what the blocks need. Every matrix and norm that it gives is null, and every vector empty.
  explicit Loader(const Config& file, std::optional<std::size_t> context_length = {});
  // After that run. `lora` may be null. The watcher counts bytes.
  Loader(const Loader& plan, const Checkpoint& checkpoint, Lora* lora, Backend& backend,
         Watcher watcher);

  bool is_dry() const { return checkpoint_ == nullptr; }
  bool has(const std::string& tensor) const;
  // The language model's.
  const Config& config() const { return config_; }
  // What the family's config means by leaving a key out, as a JSON object.
  void use_defaults(std::string_view json);
  // If the config has `alias`, flag() and size() read that for `key`, and still note it as `key`.
  void use_alias(const std::string& key, const std::string& alias);
  const std::string& spelling(const std::string& key) const;
  TensorNames& names() { return names_; }
  SettingsHash& settings() { return settings_; }
  // Those that the blocks cannot declare, as they show only in what was loaded.
  const Features& features() const { return features_; }
  void need(Feature feature) { features_.insert(feature); }

  // For a model that has other numbers up to this length. Returns whether a longer one is asked
  // for.
  bool goes_beyond(std::size_t short_context);
  std::optional<std::size_t> short_context() const { return short_context_; }

  // The modules' outputs side by side.
  Linear linear(const std::vector<Module>& modules, std::size_t inputs, Output output,
                float scale = 1);
  // GPT-2's kind of linear module, whose weight is [inputs, outputs].
  Linear conv1d(const Module& module, std::size_t inputs, Output output);
  // One that is multiplied in float32 whatever the dtype.
  Linear router(const Module& module, std::size_t inputs);
  // `count` matrices from one tensor, which `module` names. Their biases are in NAME_bias. A
  // gate_up_proj may be stored as a gate_proj and an up_proj.
  std::vector<std::unique_ptr<const Matrix>> stacked(const Module& module, std::size_t count,
                                                     std::size_t inputs, MatrixSource source);
  std::optional<StackedUpdate> stacked_update(const Module& module, std::size_t count,
                                              std::size_t inputs);
  // Lookups leave out the first `skipped` rows.
  std::unique_ptr<const Matrix> table(const std::string& module, std::size_t rows,
                                      std::size_t width, MatrixSource source = {},
                                      std::size_t skipped = 0);
  Vocabulary vocabulary(const Dimensions& dimensions, const std::string& embeddings,
                        bool tied_by_default, VocabularyScales scales = {});

  std::vector<float> floats(const std::string& name, const std::vector<std::size_t>& shape);
  // It multiplies by offset + weight.
  std::unique_ptr<const Norm> rms_norm(const std::string& module, std::size_t width, double epsilon,
                                       float offset = 0);
  std::unique_ptr<const Norm> rms_norm(std::vector<float> weight, double epsilon);
  std::unique_ptr<const Norm> layer_norm(const std::string& module, std::size_t width,
                                         double epsilon);

  // Each of these reads a setting that changes the numbers, and notes it.
  double epsilon(const std::string& key, double fallback);
  float multiplier(const std::string& key);
  float cap(const std::string& key);  // 0 is none.
  bool flag(const std::string& key);
  std::size_t size(const std::string& key, std::size_t most);

  [[noreturn]] void refuse(const std::string& setting, const std::string& supported) const;

 private:
  using Role = TensorNames::Role;

  // Lists a tensor in a dry run, and returns whether this is one.
  bool expect_if_dry(const std::string& name, Role role = Role::kOther);
  std::shared_ptr<const TensorSource> tensor(const std::string& name,
                                             const std::vector<std::size_t>& shape) const;
  bool has_outputs_as_rows(const std::string& name) const;
  Linear pack(std::span<const Module> modules, std::size_t inputs, MatrixSource source);
  std::unique_ptr<const Matrix> hand_over(const MatrixSource& source);

  Config file_;
  Config config_;
  std::map<std::string, std::string> aliases_;
  std::optional<std::size_t> context_length_;
  std::optional<std::size_t> short_context_;
  const Checkpoint* checkpoint_ = nullptr;
  Lora* lora_ = nullptr;
  Backend* backend_ = nullptr;
  Watcher watcher_;
  std::size_t total_bytes_ = 0;
  std::size_t unreported_ = 0;  // Weights since the watcher last ran.
  TensorNames names_;
  SettingsHash settings_;
  Features features_;
};

}  // namespace kvfork
