#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "formats/checkpoint.h"
#include "formats/config.h"

namespace kvfork {

// The tensors that a model has a place for, by transformers' paths, and what a checkpoint calls
// them.
class TensorNames {
 public:
  enum class Role : std::uint8_t { kLinearWeight, kLeftOnDisk, kOther };

  void expect(const std::string& name, Role role) { expected_[name] = role; }
  // A checkpoint or an adapter may start a path with `other` in place of `start`.
  void add_spelling(const std::string& start, const std::string& other) {
    spellings_.emplace_back(start, other);
  }
  // A tensor whose name ends so is one that transformers no longer reads.
  void ignore(const std::string& ending) { ignored_.push_back(ending); }
  // Nothing within a module whose path ends so is run.
  void ignore_module(const std::string& ending) { ignored_modules_.push_back("." + ending + "."); }
  bool is_ignored(const std::string& name) const;

  // `path` itself comes first.
  std::vector<std::string> spellings(const std::string& path) const;
  // A checkpoint of the bare model, which has no head, leaves out the first part of each path.
  static std::string bare_name(const std::string& name) { return name.substr(name.find('.') + 1); }
  std::string stored_name(const Checkpoint& checkpoint, const std::string& name) const;
  // Throws a ModelError if the checkpoint has a tensor that is neither expected nor ignored.
  void check_uses_all(const Checkpoint& checkpoint, const Config& config) const;
  // That of most weights of the layers' linear modules. Norms and embeddings are often kept wider.
  Element linear_element(const Checkpoint& checkpoint) const;
  // Those of the expected matrices, the one of most weights first.
  std::vector<Element> matrix_elements(const Checkpoint& checkpoint) const;
  // Of the expected tensors, as they are stored.
  std::size_t bytes(const Checkpoint& checkpoint, bool with_those_left_on_disk) const;

 private:
  // Calls visit(tensor, role) for each expected tensor that the checkpoint has.
  template <typename Visit>
  void for_stored(const Checkpoint& checkpoint, const Visit& visit) const;

  std::map<std::string, Role> expected_;
  std::vector<std::pair<std::string, std::string>> spellings_;
  std::vector<std::string> ignored_ = {".position_ids", ".rotary_emb.inv_freq",
                                       ".rotary_emb.cos_cached", ".rotary_emb.sin_cached"};
  std::vector<std::string> ignored_modules_;
};

}  // namespace kvfork
