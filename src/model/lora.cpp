#include "model/lora.h"

// Under the address sanitiser, GCC warns falsely about its own <regex>.
#if defined(__SANITIZE_ADDRESS__) && !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>
#include <regex>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "base/arithmetic.h"
#include "base/hash.h"
#include "model/peft_folder.h"

namespace kvfork {
namespace {

constexpr const char* kModulePrefix = "base_model.model.";
constexpr const char* kDownSuffix = ".lora_A.weight";  // [rank, in]
constexpr const char* kUpSuffix = ".lora_B.weight";    // [out, rank]
constexpr const char* kMergeInPeft =
    "Merge the adapter in PEFT with merge_and_unload, and load the model that this gives.";

// Any other option is refused if it is on, so one that PEFT adds later cannot pass in silence.
constexpr std::string_view kAcceptedOptions[] = {
    // Read here.
    "peft_type", "r", "lora_alpha", "use_rslora", "rank_pattern", "alpha_pattern",
    "init_lora_weights",
    // The tensors tell which modules are adapted and, as in PEFT, the model how they are laid out.
    "target_modules", "exclude_modules", "layers_to_transform", "layers_pattern",
    "ensure_weight_tying", "fan_in_fan_out",
    // Labels, and settings of training alone.
    "auto_mapping", "base_model_name_or_path", "inference_mode", "peft_version", "revision",
    "task_type", "lora_dropout", "runtime_config",
    // Idle unless another option switches them on.
    "astra_config", "corda_config", "eva_config", "loftq_config", "lora_ga_config", "megatron_core",
    "qalora_group_size"};

// The others, such as PiSSA, change the base weights too.
constexpr std::string_view kAcceptedStarts[] = {"gaussian", "eva", "orthogonal", "mica", "nora"};

bool starts_from_base_weights(const Config& config) {
  try {
    return std::ranges::count(kAcceptedStarts, config.text("init_lora_weights", "gaussian")) > 0;
  } catch (const ModelError&) {
    config.flag("init_lora_weights");  // If it is no name, it must be true or false.
    return true;
  }
}

Config read_lora_config(const std::filesystem::path& folder) {
  Config config = peft::read_config(folder);
  if (const std::string type = config.text("peft_type"); type != "LORA") {
    throw ModelError(concat(
        config.origin(), " has peft_type ", excerpt(type), ", but adapter= takes only LORA. ",
        config.has("num_virtual_tokens") ? "Load a learned prefix with load_learned_prefix."
                                         : kMergeInPeft));
  }
  for (const std::string& option : config.keys()) {
    if (std::ranges::count(kAcceptedOptions, option) > 0 || !config.is_enabled(option)) continue;
    throw ModelError(concat(config.origin(), " sets ", excerpt(option),
                            ", which is not supported. ", kMergeInPeft));
  }
  if (!starts_from_base_weights(config)) {
    throw ModelError(concat(config.origin(), " sets init_lora_weights to ",
                            excerpt(config.text("init_lora_weights")), ", which is not supported. ",
                            kMergeInPeft));
  }
  return config;
}

// A number that regular expressions on the end of a module's path may override.
class ModuleSetting {
 public:
  ModuleSetting(const Config& config, const char* name, const char* overrides_name)
      : general_(config.number(name, kPeftDefault)) {
    const std::optional<Config> overrides = config.section(overrides_name);
    if (!overrides) return;
    for (const std::string& pattern : overrides->keys_as_written()) {
      std::optional<std::regex> regex = compile(pattern);
      if (!regex) {
        throw ModelError(concat("In ", config.origin(), ", ", overrides_name, " has ",
                                excerpt(pattern), ", which is not a plain regular expression of ",
                                "at most ", kMaxPatternBytes,
                                " bytes. Write out the module paths."));
      }
      overrides_.emplace_back(*std::move(regex), overrides->number(pattern));
    }
  }

  // The first pattern that matches wins.
  double of(const std::string& module) const {
    for (const auto& [regex, value] : overrides_) {
      if (std::regex_match(module, regex)) return value;
    }
    return general_;
  }

 private:
  static constexpr double kPeftDefault = 8;  // Of both r and lora_alpha.
  // std::regex recurses as it compiles.
  static constexpr std::size_t kMaxPatternBytes = 1000;

  static std::optional<std::regex> compile(const std::string& pattern) {
    // Python's anchors would be read as letters. Its other extensions fail to compile.
    const auto has = [&](const char* text) { return pattern.find(text) != std::string::npos; };
    if (pattern.size() > kMaxPatternBytes || has("\\A") || has("\\Z")) return std::nullopt;
    try {
      return std::regex("(.*\\.)?(" + pattern + ")");
    } catch (const std::regex_error&) {
      return std::nullopt;
    }
  }

  double general_;
  std::vector<std::pair<std::regex, double>> overrides_;
};

// weight + left * right * scale, made as its rows are read.
class MergedTensor final : public TensorSource {
 public:
  MergedTensor(std::shared_ptr<const TensorSource> weight, const TensorSource& down,
               const TensorSource& up, float scale, bool transposed)
      : weight_(std::move(weight)),
        rank_(down.rows()),
        scale_(scale),
        left_(rows() * rank_),
        right_(ceil_div(columns(), kBlockColumns) * rank_) {
    const std::vector<float> a = peft::read_finite(down);
    const std::vector<float> b = peft::read_finite(up);
    const std::size_t height = rows();
    const std::size_t width = columns();
    for (std::size_t k = 0; k < rank_; ++k) {
      for (std::size_t row = 0; row < height; ++row) {
        left_[row * rank_ + k] = transposed ? a[k * height + row] : b[row * rank_ + k];
      }
      for (std::size_t column = 0; column < width; ++column) {
        right_[column / kBlockColumns * rank_ + k][column % kBlockColumns] =
            transposed ? b[column * rank_ + k] : a[k * width + column];
      }
    }
  }

  const std::string& name() const override { return weight_->name(); }
  Element element() const override { return Element::kFloat32; }
  const std::vector<std::size_t>& shape() const override { return weight_->shape(); }

  void read_rows(std::size_t first, std::size_t count, void* out) const override {
    const std::size_t width = columns();
    std::vector<std::byte> stored(std::min(count, kPassRows) * width * size_of(weight_->element()));
    for (std::size_t done = 0; done < count; done += kPassRows) {
      const std::size_t height = std::min(kPassRows, count - done);
      float* merged = static_cast<float*>(out) + done * width;
      weight_->read_rows(first + done, height, stored.data());
      convert(stored.data(), weight_->element(), merged, Element::kFloat32, height * width);
      for (std::size_t column = 0; column < width; column += kBlockColumns) {
        for (std::size_t row = 0; row < height; ++row) {
          add_update(first + done + row, column,
                     {merged + row * width + column, std::min(kBlockColumns, width - column)});
        }
      }
    }
  }

 private:
  // A block's sums fit the registers of any processor, and serve a pass of rows from its cache.
  static constexpr std::size_t kBlockColumns = 32;
  static constexpr std::size_t kPassRows = 8;
  using Block = std::array<float, kBlockColumns>;

  void add_update(std::size_t row, std::size_t column, std::span<float> out) const {
    const float* left = &left_[row * rank_];
    const Block* right = &right_[column / kBlockColumns * rank_];
    // Given plain floats, the compiler keeps the sums in memory.
    using Quad = float __attribute__((vector_size(16)));
    Quad sums[kBlockColumns / 4] = {};
    for (std::size_t k = 0; k < rank_; ++k) {
#pragma GCC unroll 8
      for (std::size_t i = 0; i < kBlockColumns / 4; ++i) {
        Quad quad;
        std::memcpy(&quad, &right[k][4 * i], sizeof quad);
        sums[i] += left[k] * quad;
      }
    }
    const auto update = std::bit_cast<Block>(sums);
    for (std::size_t i = 0; i < out.size(); ++i) out[i] += update[i] * scale_;
  }

  std::shared_ptr<const TensorSource> weight_;
  std::size_t rank_;
  float scale_;
  std::vector<float> left_;   // [rows][rank]
  std::vector<Block> right_;  // [columns / kBlockColumns][rank], padded with zeros
};

}  // namespace

struct Lora::Data {
  explicit Data(const std::filesystem::path& folder)
      : config(read_lora_config(folder)),
        rank(config, "r", "rank_pattern"),
        alpha(config, "lora_alpha", "alpha_pattern"),
        rank_stabilised(config.flag("use_rslora", false)),
        tensors(peft::open_tensors(folder)),
        title("The adapter in " + folder.string()) {}

  Config config;
  ModuleSetting rank;
  ModuleSetting alpha;
  bool rank_stabilised;
  Checkpoint tensors;
  std::string title;
  std::map<std::string, float> merged;  // Each tensor that was used, and its module's scale.
};

Lora::Lora(const std::filesystem::path& folder) : data_(std::make_unique<Data>(folder)) {
  const std::vector<std::string> names = data_->tensors.names();
  if (names.empty()) throw ModelError(data_->title + " holds no tensors. Save it again.");
  // Refused now, rather than after the whole model has loaded.
  for (const std::string& name : names) {
    if (name.ends_with(kDownSuffix) || name.ends_with(kUpSuffix)) continue;
    throw ModelError(concat(data_->title, " holds ", excerpt(name), ", but only the lora_A and ",
                            "lora_B weights of linear layers are supported. ", kMergeInPeft));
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
  const double stated_rank = data_->rank.of(module);
  if (rank == 0 || stated_rank != static_cast<double>(rank)) {
    throw ModelError(concat(data_->title, " has rank ", rank, " for ", module, ", but r and ",
                            "rank_pattern give it ", stated_rank, ". Save the adapter again."));
  }

  const auto scale = static_cast<float>(
      data_->alpha.of(module) / (data_->rank_stabilised ? std::sqrt(stated_rank) : stated_rank));
  data_->merged[down_name] = data_->merged[up_name] = scale;
  return std::make_shared<MergedTensor>(std::move(weight), *down, *up, scale, transposed);
}

void Lora::check_all_merged() const {
  for (const std::string& name : data_->tensors.names()) {
    if (data_->merged.contains(name)) continue;
    throw ModelError(concat(data_->title, " holds ", excerpt(name), ", but this model has no such ",
                            "layer to merge it into. Check that it was trained on this model. ",
                            "If it was: ", kMergeInPeft));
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
