#include "model/blocks/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "base/text.h"
#include "formats/json.h"

namespace kvfork {
namespace {

// Within this, each frequency and each angle is a normal float32.
constexpr Config::Range kRopeRange = {1e-9, 1e15};

bool is_in_range(double x) { return x >= kRopeRange.lowest && x <= kRopeRange.highest; }

float read_setting(Loader& loader, const Config& section, const std::string& key,
                   std::optional<double> fallback = {}) {
  const double value = section.number_in(key, kRopeRange, fallback);
  loader.settings().note(key, value);
  return static_cast<float>(value);
}

// Whether each type of layer has its own.
bool has_sections(const Config& config) {
  const std::optional<Config> all = config.section("rope_parameters");
  return all && (all->has("full_attention") || all->has("sliding_attention"));
}

// The length that the model was first trained on. Unlike theta, it counts outside the section
// rather than inside it, where there is one section for all layers.
float read_trained_length(Loader& loader, const Config& rope) {
  const Config& config = loader.config();
  const std::string key = "original_max_position_embeddings";
  return read_setting(loader,
                      config.has(key) && !(has_sections(config) && rope.has(key)) ? config : rope,
                      key, config.number("max_position_embeddings", 0));
}

// Short waves stay, long ones are stretched, and those between are blended.
void stretch_like_llama3(Loader& loader, const Config& rope, std::vector<float>& frequencies) {
  const float factor = read_setting(loader, rope, "factor");
  const float low = read_setting(loader, rope, "low_freq_factor");
  const float high = read_setting(loader, rope, "high_freq_factor");
  const float trained = read_trained_length(loader, rope);
  for (float& frequency : frequencies) {
    const float wavelength = 2 * std::numbers::pi_v<float> / frequency;
    if (wavelength > trained / low) {
      frequency /= factor;
    } else if (wavelength >= trained / high && high > low) {
      const float kept = (trained / wavelength - low) / (high - low);
      frequency = (1 - kept) * frequency / factor + kept * frequency;
    }
  }
}

// Each pair's positions per radian, before any stretching.
struct Waves {
  std::size_t width = 0;
  float theta = 0;
  std::vector<float> periods;
};

float read_stretch(Loader& loader, const Config& rope, float trained) {
  return read_setting(loader, rope, "factor",
                      loader.config().number("max_position_embeddings", 0) / trained);
}

// As Llama 3 does, but along a ramp over the pairs. Returns the scale.
double stretch_like_yarn(Loader& loader, const Config& rope, const Waves& waves, bool may_round_off,
                         std::vector<float>& frequencies) {
  const float trained = read_trained_length(loader, rope);
  const float factor = read_stretch(loader, rope, trained);
  // The pair that turns that often within the trained length.
  const auto pair_of = [&](const char* key, double fallback) {
    const double turns = rope.is_enabled(key) ? read_setting(loader, rope, key) : fallback;
    return waves.width * std::log(trained / (turns * 2 * std::numbers::pi)) /
           (2 * std::log(double{waves.theta}));
  };
  double low = pair_of("beta_fast", 32);
  double high = pair_of("beta_slow", 1);
  const bool rounds = !may_round_off || rope.flag("truncate", true);
  loader.settings().note("truncate", rounds ? 1 : 0);
  low = std::max(rounds ? std::floor(low) : low, 0.0);
  high = std::min(rounds ? std::ceil(high) : high, waves.width - 1.0);
  if (low == high) high += 0.001;
  for (std::size_t i = 0; i < frequencies.size(); ++i) {
    const float kept = 1 - static_cast<float>(std::clamp((i - low) / (high - low), 0.0, 1.0));
    frequencies[i] = 1 / (factor * waves.periods[i]) * (1 - kept) + frequencies[i] * kept;
  }

  const auto growth = [&](double rate) {
    return factor <= 1 ? 1 : 1 + 0.1 * rate * std::log(double{factor});
  };
  if (!rope.is_enabled("mscale") || !rope.is_enabled("mscale_all_dim")) return growth(1);
  return growth(rope.number("mscale")) / growth(rope.number("mscale_all_dim"));
}

// Each pair has a factor of its own. Returns the scale.
double stretch_like_longrope(Loader& loader, const Config& rope, const Waves& waves,
                             std::vector<float>& frequencies) {
  const double trained = read_trained_length(loader, rope);
  const double factor = read_stretch(loader, rope, static_cast<float>(trained));
  const double longest = loader.config().number("max_position_embeddings", trained);
  const auto short_context = static_cast<std::size_t>(std::max(std::min(trained, longest), 1.0));
  const std::string key = loader.goes_beyond(short_context) ? "long_factor" : "short_factor";
  const std::vector<double> factors = rope.numbers(key);
  if (factors.size() != frequencies.size() || !std::ranges::all_of(factors, is_in_range)) {
    loader.refuse("that " + key, concat("a list of ", frequencies.size(), " positive numbers"));
  }
  for (std::size_t i = 0; i < factors.size(); ++i) {
    loader.settings().note("pair_factor", factors[i]);
    frequencies[i] = 1 / (static_cast<float>(factors[i]) * waves.periods[i]);
  }
  return factor <= 1 ? 1 : std::sqrt(1 + std::log(factor) / std::log(trained));
}

// That is all that GGUF keeps of Llama 3's stretch, and of the pairs that Gemma 4 leaves alone.
void divide_each(Loader& loader, const std::vector<double>& divisors,
                 std::vector<float>& frequencies) {
  if (divisors.size() != frequencies.size() ||
      std::ranges::any_of(divisors, [](double each) { return each < kRopeRange.lowest; })) {
    loader.refuse("those rope_freqs",
                  concat("a list of ", frequencies.size(), " positive numbers"));
  }
  for (std::size_t i = 0; i < divisors.size(); ++i) {
    loader.settings().note("divisor", divisors[i]);
    frequencies[i] =
        is_in_range(divisors[i]) ? frequencies[i] / static_cast<float>(divisors[i]) : 0;
  }
}

// How many numbers of a head rotate.
std::size_t read_width(Loader& loader, const Config& rope, std::size_t head_dim,
                       const RopeKeys& keys) {
  const Config& config = loader.config();
  const std::string key = "partial_rotary_factor";
  if (keys.share == nullptr) {
    if (rope.number(key, config.number(key, 1)) == 1) return head_dim;
    loader.refuse("a " + key, "rotating whole heads in this family");
  }
  const double share =
      rope.number_in(key, {0, 1}, config.number_in(keys.share, {0, 1}, keys.default_share));
  const auto width = static_cast<std::size_t>(static_cast<double>(head_dim) * share);
  loader.settings().note("rotated", static_cast<double>(width));
  return width;
}

// transformers 4 writes rope_scaling, with theta beside it; 5 writes rope_parameters, with theta
// inside, and with a section for each type of layer where they differ.
const char* section_key(const Config& config) {
  return config.is_enabled("rope_scaling") ? "rope_scaling" : "rope_parameters";
}

Config find_section(const Loader& loader, const char* layer_type) {
  const Config& config = loader.config();
  const Config nothing = Config::parse("{}", config.origin());
  if (layer_type == nullptr) {
    Config rope = config.section(section_key(config)).value_or(nothing);
    if (!rope.has("full_attention") && !rope.has("sliding_attention")) return rope;
    loader.refuse(concat(section_key(config), " for each type of layer"),
                  "one RoPE for all layers in this family");
  }
  const Config all = config.section("rope_parameters").value_or(nothing);
  if (!has_sections(config) && !all.keys().empty()) {
    loader.refuse("one rope_parameters for all layers",
                  "one under full_attention and one under sliding_attention in this family");
  }
  Config own = all.section(layer_type).value_or(nothing);
  if (std::string_view(layer_type) != "full_attention") return own;
  return config.section("rope_scaling").value_or(own).with_defaults(own);
}

}  // namespace

Rope read_rope(Loader& loader, std::size_t head_dim, const RopeKeys& keys) {
  const Config& config = loader.config();
  const Config rope = find_section(loader, keys.layer_type);
  std::string type = rope.text("rope_type", rope.text("type", "default"));
  if (keys.yarn_means_longrope && (type == "yarn" || type == "su")) type = "longrope";

  Waves waves = {type == "proportional" ? head_dim : read_width(loader, rope, head_dim, keys),
                 read_setting(loader, rope, "rope_theta",
                              config.number_in(keys.theta, kRopeRange, keys.default_theta))};
  // As in transformers, an odd width gains one.
  std::vector<float> frequencies((waves.width + 1) / 2);
  for (std::size_t i = 0; i < frequencies.size(); ++i) {
    // Rounded where transformers rounds: at position 5,000, one ulp here is a visible angle.
    const float exponent = static_cast<float>(2 * i) / static_cast<float>(waves.width);
    waves.periods.push_back(static_cast<float>(std::pow(double{waves.theta}, double{exponent})));
    frequencies[i] = 1 / waves.periods[i];
  }

  // Two types of layer could otherwise swap a stretch, and keep their hash.
  if (keys.layer_type != nullptr && type != "default") {
    loader.settings().note(concat(keys.layer_type, ".", type), 1);
  }

  float scale = 1;
  if (type == "llama3") {
    stretch_like_llama3(loader, rope, frequencies);
  } else if (type == "linear") {
    const float factor = read_setting(loader, rope, "factor");
    for (float& frequency : frequencies) frequency /= factor;
  } else if (type == "proportional") {
    // Only the first pairs turn, at the rates that they have in a whole head.
    const double share = rope.number_in("partial_rotary_factor", {0, 1}, 1);
    loader.settings().note("proportion", share);
    const auto turning = static_cast<std::size_t>(share * static_cast<double>(head_dim) / 2);
    const float factor = read_setting(loader, rope, "factor", 1);
    for (std::size_t i = 0; i < frequencies.size(); ++i) {
      frequencies[i] = i < turning ? frequencies[i] / factor : 0;
    }
  } else if (type == "yarn" || type == "longrope") {
    const double usual = type == "yarn" ? stretch_like_yarn(loader, rope, waves,
                                                            keys.layer_type == nullptr, frequencies)
                                        : stretch_like_longrope(loader, rope, waves, frequencies);
    scale = read_setting(loader, rope, "attention_factor", usual);
  } else if (type != "default" && type != "dynamic") {
    loader.refuse(
        concat("the RoPE type ", excerpt(type), " in ", section_key(config), ".rope_type"),
        "default, linear, dynamic, llama3, yarn, longrope and proportional");
  }
  if (rope.has("rope_freqs")) divide_each(loader, rope.numbers("rope_freqs"), frequencies);
  if (std::ranges::any_of(frequencies, [](float each) { return std::isnan(each); })) {
    loader.refuse("a rope_theta of 1", "YaRN with any other");
  }
  if (waves.width == 0) return {};
  return {std::make_shared<std::vector<float>>(std::move(frequencies)), scale};
}

}  // namespace kvfork
