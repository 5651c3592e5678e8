#pragma once

#include <map>
#include <string>
#include <vector>

#include "formats/checkpoint.h"
#include "formats/config.h"

namespace kvfork {

// The tensors that a model has a place for, by transformers' paths, and what a checkpoint calls
// them.
class TensorNames {
 public:
  void expect(const std::string& name, bool is_linear_weight);
  // A checkpoint that lacks `name` may have `other` in its place.
  void add_alias(const std::string& name, const std::string& other) { aliases_[name] = other; }
  // A tensor whose name ends so is one that transformers no longer reads.
  void ignore(const std::string& ending) { ignored_.push_back(ending); }

  std::string stored_name(const Checkpoint& checkpoint, const std::string& name) const;
  // Throws a ModelError if the checkpoint has a tensor that is neither expected nor ignored.
  void check_uses_all(const Checkpoint& checkpoint, const Config& config) const;
  // That of most weights of the layers' linear modules. Norms and embeddings are often kept wider.
  Element linear_element(const Checkpoint& checkpoint) const;

 private:
  std::map<std::string, bool> expected_;  // Whether each is a linear module's weight.
  std::map<std::string, std::string> aliases_;
  std::vector<std::string> ignored_ = {".position_ids", ".rotary_emb.inv_freq",
                                       ".rotary_emb.cos_cached", ".rotary_emb.sin_cached"};
};

}  // namespace kvfork
