#include "model/tensor_names.h"

#include <algorithm>
#include <functional>
#include <set>

#include "base/text.h"
#include "formats/json.h"
#include "kvfork/error.h"

namespace kvfork {

bool TensorNames::is_ignored(const std::string& name) const {
  const std::string path = "." + name;
  return std::ranges::any_of(ignored_, [&](const auto& end) { return path.ends_with(end); }) ||
         std::ranges::any_of(ignored_modules_,
                             [&](const auto& module) { return path.find(module) != path.npos; });
}

std::vector<std::string> TensorNames::spellings(const std::string& path) const {
  std::vector<std::string> all = {path};
  for (const auto& [start, other] : spellings_) {
    if (!path.starts_with(start)) continue;
    const std::string spelled = other + path.substr(start.size());
    if (std::ranges::count(all, spelled) == 0) all.push_back(spelled);
  }
  return all;
}

std::string TensorNames::stored_name(const Checkpoint& checkpoint, const std::string& name) const {
  for (const std::string& spelled : spellings(name)) {
    if (checkpoint.has(spelled)) return spelled;
  }
  const std::string bare = bare_name(name);
  return bare.find('.') != std::string::npos && checkpoint.has(bare) ? bare : name;
}

void TensorNames::check_uses_all(const Checkpoint& checkpoint, const Config& config) const {
  constexpr std::size_t kMaxNamesShown = 12;
  std::set<std::string> used;
  for (const auto& [name, role] : expected_) used.insert(stored_name(checkpoint, name));
  std::vector<std::string> unused = checkpoint.names();
  std::erase_if(unused,
                [&](const std::string& name) { return used.contains(name) || is_ignored(name); });
  if (unused.empty()) return;

  std::string listed;
  const std::size_t shown = std::min(unused.size(), kMaxNamesShown);
  for (std::size_t i = 0; i < shown; ++i) listed += (i == 0 ? "" : ", ") + excerpt(unused[i]);
  if (shown < unused.size()) listed += concat(" and ", unused.size() - shown, " more");
  if (checkpoint.is_gguf()) {
    throw ModelError(concat(config.origin(), " has ", listed, ", for which its architecture has ",
                            "no place. Choose another conversion of the model, or the original."));
  }
  throw ModelError(concat("The checkpoint has ", listed, ", for which ", config.origin(),
                          " has no place. Use the config that came with these weights. To do "
                          "without them, load the model in transformers' AutoModelForCausalLM and "
                          "call save_pretrained."));
}

template <typename Visit>
void TensorNames::for_stored(const Checkpoint& checkpoint, const Visit& visit) const {
  for (const auto& [name, role] : expected_) {
    const std::string stored = stored_name(checkpoint, name);
    if (checkpoint.has(stored)) visit(*checkpoint.tensor(stored), role);
  }
}

Element TensorNames::linear_element(const Checkpoint& checkpoint) const {
  std::map<Element, std::size_t> counts = {{Element::kFloat32, 0}};
  for_stored(checkpoint, [&](const TensorSource& tensor, Role role) {
    if (role == Role::kLinearWeight) counts[tensor.element()] += tensor.rows() * tensor.columns();
  });
  return std::ranges::max_element(counts, {}, [](const auto& count) { return count.second; })
      ->first;
}

std::vector<Element> TensorNames::matrix_elements(const Checkpoint& checkpoint) const {
  std::map<Element, std::size_t> counts;
  std::vector<Element> elements;
  for_stored(checkpoint, [&](const TensorSource& tensor, Role /*role*/) {
    if (tensor.rows() == 1) return;
    if (!counts.contains(tensor.element())) elements.push_back(tensor.element());
    counts[tensor.element()] += tensor.rows() * tensor.columns();
  });
  std::ranges::stable_sort(elements, std::greater(), [&](Element each) { return counts[each]; });
  return elements;
}

std::size_t TensorNames::bytes(const Checkpoint& checkpoint, bool with_those_left_on_disk) const {
  std::size_t sum = 0;
  for_stored(checkpoint, [&](const TensorSource& tensor, Role role) {
    if (role != Role::kLeftOnDisk || with_those_left_on_disk)
      sum += tensor.rows() * tensor.row_bytes();
  });
  return sum;
}

}  // namespace kvfork
