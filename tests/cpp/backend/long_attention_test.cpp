// Many questions about a long text, on many threads: too many partial states for one wave.
#include <gtest/gtest.h>

#include "backend/cpu/attention_waves.h"
#include "backend/cpu/cpu_backend.h"
#include "conformance/harness/table.h"
#include "kernels/dispatch.h"
#include "support/dice.h"

namespace kvfork::testing {
namespace {

constexpr std::size_t kHeads = 4;
constexpr std::size_t kHeadDim = 256;
constexpr std::size_t kWidth = kHeads * kHeadDim;
constexpr std::size_t kTextPages = 7;  // The texts repeat them, and segments have eight.
constexpr std::size_t kRows = 38;
constexpr std::size_t kLongTokens = 96'000;
constexpr std::size_t kWindow = 70'001;
static_assert(kWindow / kernels::kSegmentTokens * kRows * kWidth * sizeof(float) >
              cpu::AttentionWaves::kWaveBytes);

struct Attended {
  std::vector<float> hidden;
  std::size_t tasks = 0;
};

// The rows about the short text make the states of a segment large, and end in the first wave.
Attended attend(std::size_t threads, std::size_t window) {
  Dice dice(1);
  Profile profile;
  profile.enable();
  const auto backend =
      make_cpu_backend(kernels::selected(), *formats_of("float32"), threads, profile);
  const StateShape shape = {1, 1, kHeadDim, kWidth, Element::kFloat32};
  backend->open_pages(shape, kTextPages);
  for (PageId page = 0; page < kTextPages; ++page) {
    TokenStates states;
    states.resize(shape, kPageTokens);
    for (std::vector<std::byte>* bytes : {&states.keys, &states.values}) {
      const std::vector<float> numbers = dice.floats(kPageTokens * kHeadDim);
      std::ranges::copy(std::as_bytes(std::span(numbers)), bytes->begin());
    }
    backend->import_states(states, page, 0);
  }

  std::vector<PageId> pages(kLongTokens / kPageTokens);
  for (std::size_t i = 0; i < pages.size(); ++i) pages[i] = i % kTextPages;
  const std::span<const PageId> long_text = pages;
  const std::span<const PageId> short_text = long_text.subspan(1, 20);
  Attended result{.hidden = std::vector<float>(kRows * kWidth)};
  Batch batch;
  for (std::size_t row = 0; row < kRows; ++row) {
    const std::span<const PageId> text = row < 2 ? long_text : short_text;
    batch.inputs.emplace_back(static_cast<Token>(row));
    batch.chunks.push_back({.row = row,
                            .position = text.size() * kPageTokens - 1 - row,
                            .count = 1,
                            .pages = text,
                            .transient_hidden = &result.hidden[row * kWidth]});
  }

  const Table inputs = random_table(dice, batch.rows(), kWidth + 2 * kHeadDim);
  const auto qkv = backend->make_activations();
  const auto out = backend->make_activations();
  backend->begin(batch);
  backend->embed(*backend->pack({.parts = {tensor_of(inputs)}, .is_exact = true}), nullptr, *qkv);
  profile.take_most_tasks();
  backend->attend(*qkv, {.heads = kHeads, .scale = 0.5F, .window = window}, *out);
  result.tasks = profile.take_most_tasks();
  backend->finish(*out, *backend->make_norm(std::vector<float>(kWidth, 1), {}, 1e-5F));
  return result;
}

TEST(LongAttention, WavesFeedManyThreadsAndGiveTheBitsOfOne) {
  for (const std::size_t window : {kLongTokens, kWindow}) {
    const Attended alone = attend(1, window);
    const Attended shared = attend(16, window);
    EXPECT_EQ(bits_of(shared.hidden), bits_of(alone.hidden)) << window;
    EXPECT_GE(shared.tasks, 8 * 16U) << window;
  }
}

}  // namespace
}  // namespace kvfork::testing
