#include "adapters/lora.h"

#include <map>
#include <span>
#include <utility>
#include <vector>

#include "adapters/lora_config.h"
#include "adapters/peft_folder.h"
#include "base/hash.h"
#include "base/text.h"
#include "formats/json.h"
#include "kvfork/error.h"
#include "tensor/row_reader.h"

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

  bool has(const std::string& module) const {
    return tensors.has(kModulePrefix + module + kDownSuffix) ||
           tensors.has(kModulePrefix + module + kUpSuffix);
  }
  // The tensors of `module`. The config knows them as `target`.
  LowRankUpdate read(const std::string& module, const std::string& target, std::size_t experts,
                     std::size_t inputs, std::size_t outputs);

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

LowRankUpdate Lora::Data::read(const std::string& module, const std::string& target,
                               std::size_t experts, std::size_t inputs, std::size_t outputs) {
  const std::string down_name = kModulePrefix + module + kDownSuffix;
  const std::string up_name = kModulePrefix + module + kUpSuffix;
  const auto down = tensors.tensor(down_name);
  const auto up = tensors.tensor(up_name);

  const std::size_t rank = down->rows() / experts;
  const std::vector down_shape = {rank * experts, inputs};
  const std::vector up_shape = {outputs, rank * experts};
  if (down->shape() != down_shape || up->shape() != up_shape) {
    throw ModelError(concat(title, " has lora_A ", format_shape(down->shape()), " and lora_B ",
                            format_shape(up->shape()), " for ", target, ", but this model needs ",
                            format_shape(down_shape), " and ", format_shape(up_shape),
                            ". Load the model that it was trained on."));
  }
  if (rank > kMaxRank) {
    throw ModelError(concat(title, " has rank ", rank, " for ", target, ", and the limit is ",
                            kMaxRank, ". ", peft::kMergeInPeft));
  }
  const double stated_rank = config.rank(target);
  if (rank == 0 || stated_rank != static_cast<double>(rank)) {
    throw ModelError(concat(title, " has rank ", rank, " for ", target, ", but r and ",
                            "rank_pattern give it ", stated_rank, ". Save the adapter again."));
  }

  const float scale = config.scale(target, rank);
  merged[down_name] = merged[up_name] = scale;
  return {rank, scale, read_floats(*down), read_floats(*up)};
}

std::shared_ptr<const TensorSource> Lora::merge(const std::string& module,
                                                std::shared_ptr<const TensorSource> weight,
                                                bool transposed) {
  if (!data_->has(module)) return weight;
  const bool is_parameter = data_->config.targets_parameter(module + ".weight");
  if (!is_parameter) data_->modules.push_back(module);
  const LowRankUpdate update =
      data_->read(module, is_parameter ? module + ".weight" : module, /*experts=*/1,
                  transposed ? weight->rows() : weight->columns(),
                  transposed ? weight->columns() : weight->rows());
  return with_low_rank_update(std::move(weight), update, transposed);
}

std::optional<StackedUpdate> Lora::stacked(const std::string& parameter, std::size_t experts,
                                           std::size_t inputs, std::size_t outputs) {
  if (!data_->config.targets_parameter(parameter)) return std::nullopt;
  // PEFT wraps the module once for each parameter, and down_proj's wrapper is the outer one.
  std::string module = parameter.substr(0, parameter.rfind('.'));
  if (!parameter.ends_with(".down_proj") &&
      data_->config.targets_parameter(module + ".down_proj")) {
    module += ".base_layer";
  }
  if (!data_->has(module)) return std::nullopt;
  return StackedUpdate{experts, data_->read(module, parameter, experts, inputs, outputs)};
}

void Lora::check_all_merged(const std::function<bool(const std::string&)>& is_harmless) const {
  for (const std::string& module : data_->modules) data_->config.check_adapts(module);
  for (const std::string& name : data_->tensors.names()) {
    if (data_->merged.contains(name) || (is_harmless && is_harmless(name))) continue;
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
