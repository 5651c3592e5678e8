#include "model/blocks/rope.h"

#include <cmath>
#include <numbers>
#include <optional>
#include <string>
#include <utility>

#include "base/text.h"
#include "formats/json.h"

namespace kvfork {
namespace {

// Within this, each frequency and each angle is a normal float32.
constexpr Config::Range kRopeRange = {1e-9, 1e15};

float read_setting(Loader& loader, const Config& section, const std::string& key,
                   std::optional<double> fallback = {}) {
  const double value = section.number_in(key, kRopeRange, fallback);
  loader.settings().note(key, value);
  return static_cast<float>(value);
}

// Short waves stay, long ones are stretched, and those between are blended.
void stretch_like_llama3(Loader& loader, const Config& rope, std::vector<float>& frequencies) {
  const float factor = read_setting(loader, rope, "factor");
  const float low = read_setting(loader, rope, "low_freq_factor");
  const float high = read_setting(loader, rope, "high_freq_factor");
  // Unlike theta, this one counts outside the section rather than inside it.
  const Config& config = loader.config();
  const std::string key = "original_max_position_embeddings";
  const float trained = read_setting(loader, config.has(key) ? config : rope, key,
                                     config.number("max_position_embeddings", 0));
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

}  // namespace

std::shared_ptr<const std::vector<float>> read_rope(Loader& loader, std::size_t head_dim,
                                                    const RopeKeys& keys) {
  const Config& config = loader.config();
  // transformers 4 writes rope_scaling, with theta beside it; 5 writes rope_parameters, with theta
  // inside.
  const std::string key = config.is_enabled("rope_scaling") ? "rope_scaling" : "rope_parameters";
  const Config rope = config.section(key).value_or(Config::parse("{}", config.origin()));
  if (rope.has("full_attention") || rope.has("sliding_attention")) {
    loader.refuse(key + " for each type of layer", "one RoPE for all layers");
  }

  const std::size_t width = read_width(loader, rope, head_dim, keys);
  const float theta =
      read_setting(loader, rope, "rope_theta", config.number_in(keys.theta, kRopeRange, 10'000));
  std::vector<float> frequencies((width + 1) / 2);  // As in transformers, an odd width gains one.
  for (std::size_t i = 0; i < frequencies.size(); ++i) {
    // Rounded where transformers rounds: at position 5,000, one ulp here is a visible angle.
    const float exponent = static_cast<float>(2 * i) / static_cast<float>(width);
    frequencies[i] = 1 / static_cast<float>(std::pow(double{theta}, double{exponent}));
  }

  const std::string type = rope.text("rope_type", rope.text("type", "default"));
  if (type == "llama3") {
    stretch_like_llama3(loader, rope, frequencies);
  } else if (type == "linear") {
    const float factor = read_setting(loader, rope, "factor");
    for (float& frequency : frequencies) frequency /= factor;
  } else if (type != "default") {
    loader.refuse(concat("the RoPE type ", excerpt(type), " in ", key, ".rope_type"),
                  "default, linear and llama3");
  }
  return width == 0 ? nullptr : std::make_shared<std::vector<float>>(std::move(frequencies));
}

}  // namespace kvfork
