#include "adapters/lora.h"

#include <map>
#include <span>
#include <utility>
#include <vector>

#include "adapters/lora_config.h"
#include "adapters/low_rank_update.h"
#include "adapters/peft_folder.h"
#include "base/hash.h"
#include "base/text.h"
#include "formats/json.h"
#include "kvfork/error.h"

namespace kvfork {
namespace {

constexpr const char* kModulePrefix = "base_model.model.";
constexpr const char* kDownSuffix = ".lora_A.weight";  // [rank, in]
constexpr const char* kUpSuffix = ".lora_B.weight";    // [out, rank]
constexpr std::size_t kMaxRank = 8192;

}  // namespace

struct Lora::Data {
  explicit Data(const std::filesystem::path& folder)
      : config(folder),
        tensors(peft::open_tensors(folder)),
        title("The adapter in " + folder.string()) {}

  LoraConfig config;
  Checkpoint tensors;
  std::string title;
  std::map<std::string, float> merged;  // Each tensor that was used, and its module's scale.
  std::vector<std::string> modules;     // Those that were merged.
};

Lora::Lora(const std::filesystem::path& folder) : data_(std::make_unique<Data>(folder)) {
  const std::vector<std::string> names = data_->tensors.names();
  if (names.empty()) throw ModelError(data_->title + " holds no tensors. Save it again.");
  // Refused now, rather than after the whole model has loaded.
  for (const std::string& name : names) {
    if (name.ends_with(kDownSuffix) || name.ends_with(kUpSuffix)) continue;
    throw ModelError(concat(data_->title, " holds ", excerpt(name), ", but only the lora_A and ",
                            "lora_B weights of linear layers are supported. ", peft::kMergeInPeft));
  }
}

Lora::~Lora() = default;

std::shared_ptr<const TensorSource> Lora::merge(const std::string& module,
                                                std::shared_ptr<const TensorSource> weight,
                                                bool transposed) {
  const std::string down_name = kModulePrefix + module + kDownSuffix;
  const std::string up_name = kModulePrefix + module + kUpSuffix;
  if (!data_->tensors.has(down_name) && !data_->tensors.has(up_name)) return weight;
  const auto down = data_->tensors.tensor(down_name);
  const auto up = data_->tensors.tensor(up_name);

  const std::size_t rank = down->rows();
  const std::vector down_shape = {rank, transposed ? weight->rows() : weight->columns()};
  const std::vector up_shape = {transposed ? weight->columns() : weight->rows(), rank};
  if (down->shape() != down_shape || up->shape() != up_shape) {
    throw ModelError(concat(data_->title, " has lora_A ", format_shape(down->shape()),
                            " and lora_B ", format_shape(up->shape()), " for ", module,
                            ", but this model needs ", format_shape(down_shape), " and ",
                            format_shape(up_shape), ". Load the model that it was trained on."));
  }
  if (rank > kMaxRank) {
    throw ModelError(concat(data_->title, " has rank ", rank, " for ", module,
                            ", and the limit is ", kMaxRank, ". ", peft::kMergeInPeft));
  }
  const double stated_rank = data_->config.rank(module);
  if (rank == 0 || stated_rank != static_cast<double>(rank)) {
    throw ModelError(concat(data_->title, " has rank ", rank, " for ", module, ", but r and ",
                            "rank_pattern give it ", stated_rank, ". Save the adapter again."));
  }

  const float scale = data_->config.scale(module, rank);
  data_->merged[down_name] = data_->merged[up_name] = scale;
  data_->modules.push_back(module);
  return with_low_rank_update(std::move(weight), *down, *up, scale, transposed);
}

void Lora::check_all_merged() const {
  for (const std::string& module : data_->modules) data_->config.check_adapts(module);
  for (const std::string& name : data_->tensors.names()) {
    if (data_->merged.contains(name)) continue;
    throw ModelError(concat(data_->title, " holds ", excerpt(name), ", but this model has no such ",
                            "layer to merge it into. Check that it was trained on this model. ",
                            "If it was: ", peft::kMergeInPeft));
  }
}

std::uint64_t Lora::digest() const {
  std::uint64_t hash = data_->tensors.digest();
  for (const auto& [name, scale] : data_->merged) {
    hash = hash64(std::as_bytes(std::span(&scale, 1)), hash);
  }
  return hash;
}

}  // namespace kvfork
