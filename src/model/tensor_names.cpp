#include "model/tensor_names.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "formats/json.h"
#include "kvfork/error.h"

namespace kvfork {

void TensorNames::expect(const std::string& name, bool is_linear_weight) {
  expected_[name] = is_linear_weight;
}

std::string TensorNames::stored_name(const Checkpoint& checkpoint, const std::string& name) const {
  if (checkpoint.has(name)) return name;
  if (const auto alias = aliases_.find(name); alias != aliases_.end()) {
    return checkpoint.has(alias->second) ? alias->second : name;
  }
  // A checkpoint of the bare model, which has no head, leaves out the first part of each path.
  const std::string bare = name.substr(name.find('.') + 1);
  return bare.find('.') != std::string::npos && checkpoint.has(bare) ? bare : name;
}

void TensorNames::check_uses_all(const Checkpoint& checkpoint, const Config& config) const {
  constexpr std::size_t kMaxNamesShown = 12;
  std::set<std::string> used;
  for (const auto& [name, is_linear] : expected_) used.insert(stored_name(checkpoint, name));
  std::vector<std::string> unused = checkpoint.names();
  std::erase_if(unused, [&](const std::string& name) {
    const auto ends_name = [&](const std::string& end) { return ("." + name).ends_with(end); };
    return used.contains(name) || std::ranges::any_of(ignored_, ends_name);
  });
  if (unused.empty()) return;

  std::string listed;
  const std::size_t shown = std::min(unused.size(), kMaxNamesShown);
  for (std::size_t i = 0; i < shown; ++i) listed += (i == 0 ? "" : ", ") + excerpt(unused[i]);
  if (shown < unused.size()) listed += concat(" and ", unused.size() - shown, " more");
  throw ModelError(concat("The checkpoint has ", listed, ", for which ", config.origin(),
                          " has no place. Use the config that came with these weights. To do "
                          "without them, load the model in transformers' AutoModelForCausalLM and "
                          "call save_pretrained."));
}

Element TensorNames::linear_element(const Checkpoint& checkpoint) const {
  std::map<Element, std::size_t> counts = {{Element::kFloat32, 0}};
  for (const auto& [name, is_linear] : expected_) {
    const std::string stored = stored_name(checkpoint, name);
    if (!is_linear || !checkpoint.has(stored)) continue;
    const auto tensor = checkpoint.tensor(stored);
    counts[tensor->element()] += tensor->rows() * tensor->columns();
  }
  return std::ranges::max_element(counts, {}, [](const auto& count) { return count.second; })
      ->first;
}

}  // namespace kvfork
