// Quantised weights stay the file's own, in every arithmetic. Python's tests hold what a block
// means to the gguf package.
#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <iterator>
#include <limits>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "conformance/harness/rig.h"
#include "kvfork/error.h"
#include "support/gguf_writer.h"
#include "tensor/row_reader.h"

namespace kvfork::testing {
namespace {

class Blocks final : public TensorSource {
 public:
  Blocks(Dice& dice, Element element, std::size_t height, std::size_t width)
      : bytes(random_blocks(dice, element, height * width)),
        element_(element),
        shape_{height, width} {}

  const std::string& name() const override { return name_; }
  Element element() const override { return element_; }
  const std::vector<std::size_t>& shape() const override { return shape_; }
  void read_rows(std::size_t first, std::size_t count, void* out) const override {
    std::memcpy(out, &bytes.at(first * row_bytes()), count * row_bytes());
  }

  Table floats() const {
    const std::vector<float> all = read_floats(*this);
    Table table;
    for (const float* row = all.data(); table.size() < rows(); row += columns()) {
      table.emplace_back(row, row + columns());
    }
    return table;
  }

  std::string bytes;

 private:
  std::string name_ = "ffn_up";
  Element element_;
  std::vector<std::size_t> shape_;
};

class Quantised : public TargetTest {
 protected:
  void SetUp() override {
    if (target().isa.empty()) GTEST_SKIP() << "Only the processor has these formats.";
  }

  static bool rounds() { return target().dtype == "int8"; }

  static std::vector<Element> formats() {
    std::vector<Element> all;
    for (const auto& [element, number] : kGgufTypes) {
      if (is_quantised(element)) all.push_back(element);
    }
    return all;
  }

  static Table product(const MatrixSource& source, const Table& x) {
    std::size_t outputs = 0;
    for (const auto& part : source.parts) outputs += part->rows();
    Rig rig(target().for_quantised(), is_gated(source.output) ? outputs / 2 : outputs);
    const Matrix& matrix = rig.pack(source);
    const Matrix& inputs = rig.lookup(x);
    Activations& in = rig.activations();
    Activations& out = rig.activations();
    return rig
        .step(rig.straight_batch(x.size()),
              [&] {
                rig->embed(inputs, nullptr, in);
                rig->project(in, nullptr, matrix, out);
                rig.finish_unchanged(out);
              })
        .hidden;
  }

  // Rounding to 8 bits leaves these as they are: each group is integers under a power of two, and
  // has a 127. Some groups are all one extreme, which gives the greatest sums.
  Table eight_bit_rows(std::size_t rows, std::size_t width) {
    Table table(rows);
    for (std::vector<float>& row : table) {
      while (row.size() < width) {
        const float scale = std::ldexp(dice.one_in(2) ? 1.0F : -1.0F, -int(dice.between(4, 9)));
        const std::size_t peak = dice.between(0, kGroupWeights - 1);
        const bool is_flat = dice.one_in(3);
        for (std::size_t i = 0; i < kGroupWeights; ++i) {
          row.push_back(scale * (is_flat || i == peak ? 127 : int(dice.between(0, 254)) - 127));
        }
      }
    }
    return table;
  }

  static void expect_sums(const Table& actual, const Table& x, const Table& weights) {
    for (std::size_t row = 0; row < x.size(); ++row) {
      for (std::size_t column = 0; column < weights.size(); ++column) {
        double sum = 0;
        double size = 0;
        for (std::size_t k = 0; k < x[row].size(); ++k) {
          sum += double{x[row][k]} * weights[column][k];
          size += std::abs(x[row][k]);
        }
        // A few roundings of terms whose weights, scaled integers and offsets are below 1.
        ASSERT_NEAR(actual[row][column], sum, size * 0x1p-22) << row << ", " << column;
      }
    }
  }
};

TEST_P(Quantised, EveryFormatGivesTheSumsOfItsOwnWeights) {
  for (const Element format : formats()) {
    SCOPED_TRACE(name_of(format));
    // Several slabs, the last span short where it can be, and a last panel that is not full.
    const std::size_t depth = 2560 + quantisation_of(format).block_weights;
    const auto weights = std::make_shared<Blocks>(dice, format, 70, depth);
    // The greatest and the least codes, all through the middle of a block.
    const std::size_t size = quantisation_of(format).block_bytes;
    for (std::size_t block = 0; block < 16; ++block) {
      const std::size_t first = format == Element::kQ6_K ? 0 : 4;
      std::fill_n(&weights->bytes[block * size + first], size - 4,
                  std::array{'\xFF', '\0', '\x80', '\x7F'}[block % 4]);
    }
    const Table x = eight_bit_rows(34, depth);
    const Table tall = product({.parts = {weights}}, x);
    if (rounds()) {
      expect_sums(Table(tall.begin(), tall.begin() + 6), Table(x.begin(), x.begin() + 6),
                  weights->floats());
    } else {
      EXPECT_EQ(tall, product({.parts = {tensor_of(weights->floats())}}, x));
    }
    if (target().isa != "scalar") {  // Only attention sets the other families apart.
      const ForcedIsa fastest(supported_isas().front());
      EXPECT_EQ(product({.parts = {weights}}, x), tall);
    }
    for (const std::ptrdiff_t rows : {1UL, dice.between(2, 5), dice.between(6, 17)}) {
      EXPECT_EQ(product({.parts = {weights}}, Table(x.end() - rows, x.end())),
                Table(tall.end() - rows, tall.end()))
          << rows;
    }
  }
}

// At 31, 133 and 241, the last tile of some path has one row.
TEST_P(Quantised, NoHeightChangesABit) {
  const Table x = random_table(dice, 241, 256);
  for (const Element format : {Element::kQ4_K, Element::kQ5_0, Element::kQ6_K, Element::kQ8_0}) {
    const MatrixSource source = {.parts = {std::make_shared<Blocks>(dice, format, 20, 256)}};
    const Table tall = product(source, x);
    for (const int rows : {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 31, 133}) {
      EXPECT_EQ(product(source, Table(x.end() - rows, x.end())),
                Table(tall.end() - rows, tall.end()))
          << name_of(format) << ", " << rows;
    }
  }
}

TEST_P(Quantised, PartsKeepTheirOwnFormatsEvenWithinAPanel) {
  constexpr std::size_t kDepth = 2560;
  MatrixSource fused;
  Table weights;
  for (const auto& [format, rows] : {std::pair(Element::kQ4_K, 32),
                                     {Element::kQ6_K, 24},
                                     {Element::kQ8_0, 24},
                                     {Element::kFloat32, 32},
                                     {Element::kMXFP4, 16}}) {
    const auto part = std::make_shared<Blocks>(dice, format, rows, kDepth);
    fused.parts.push_back(part);
    std::ranges::copy(part->floats(), std::back_inserter(weights));
  }
  for (const Element format : {Element::kFloat16, Element::kBFloat16}) {
    const Table part = held_as(format, random_table(dice, 16, kDepth, 0.2F));
    fused.parts.push_back(tensor_of(part, format));
    std::ranges::copy(part, std::back_inserter(weights));
  }
  const Table x = eight_bit_rows(14, kDepth);
  const Table sums = product(fused, x);
  expect_sums(sums, x, weights);
  EXPECT_EQ(product(fused, {x.back()}).front(), sums.back());
}

TEST_P(Quantised, AGateMayDifferFromItsUp) {
  const auto gate = std::make_shared<Blocks>(dice, Element::kQ4_K, 40, 256);
  const auto up = std::make_shared<Blocks>(dice, Element::kIQ4_XS, 40, 256);
  const Table x = random_table(dice, 3, 256);
  const Table gates = product({.parts = {gate}}, x);
  const Table ups = product({.parts = {up}}, x);
  const Table gated = product({.parts = {gate, up}, .output = Output::kSwiGlu}, x);
  for (std::size_t i = 0; i < 120; ++i) {
    const double g = gates[i / 40][i % 40];
    EXPECT_NEAR(gated[i / 40][i % 40], g / (1 + std::exp(-g)) * ups[i / 40][i % 40], 1e-5);
  }
}

TEST_P(Quantised, AHeadIsLookedUpExactlyAndKeepsItsBitsInASelection) {
  for (const Element format : formats()) {
    SCOPED_TRACE(name_of(format));
    const std::size_t width = 256 + quantisation_of(format).block_weights;
    const auto weights = std::make_shared<Blocks>(dice, format, 37, width);
    Rig rig(target().for_quantised(), width);
    const Matrix& head = rig.pack({.parts = {weights}, .is_head = true});
    Activations& rows = rig.activations();
    const auto look_up = [&] {
      rig->embed(head, nullptr, rows);
      rig.finish_unchanged(rows);
    };
    EXPECT_EQ(rig.step(rig.straight_batch(37), look_up).hidden, weights->floats());

    const std::vector<float> hidden = dice.floats(width);
    const std::vector<float> all = rig.logits(head, 37, hidden);
    const std::vector<Token> few = {3, 16, 36};
    EXPECT_THAT(rig.logits(*rig->select(head, few), 3, hidden),
                ::testing::ElementsAre(all[3], all[16], all[36]));
  }
}

TEST_P(Quantised, NothingThatIsNotFiniteGoesUnnoticed) {
  for (const Element format : formats()) {
    SCOPED_TRACE(name_of(format));
    const auto weights = std::make_shared<Blocks>(dice, format, 20, 256);
    Rig rig(target().for_quantised(), 256);
    const Matrix& head = rig.pack({.parts = {weights}, .is_head = true});
    const Matrix& inputs = rig.lookup(random_table(dice, 1, 256));
    std::vector<float> x = dice.floats(256);
    x[dice.between(0, 255)] = std::numeric_limits<float>::infinity();
    Batch batch = rig.straight_batch(1);
    batch.inputs = {x.data()};
    Activations& in = rig.activations();
    Activations& out = rig.activations();
    const Matrix& square = rig.pack({.parts = {std::make_shared<Blocks>(dice, format, 256, 256)}});
    const auto forward = [&] {
      rig->embed(inputs, nullptr, in);
      rig->project(in, nullptr, square, out);
      rig.finish_unchanged(out);
    };
    EXPECT_THAT(rig.step(batch, forward, &head).failed_chunks, ::testing::ElementsAre(0));

    const std::size_t size = quantisation_of(format).block_bytes;
    std::fill_n(&weights->bytes[weights->bytes.size() - size], size, '\xFF');
    EXPECT_THAT([&] { rig.pack({.parts = {weights}}); },
                ::testing::ThrowsMessage<ModelError>(::testing::HasSubstr("ffn_up")));
  }
}

KVFORK_ON_EVERY_TARGET(Quantised);

}  // namespace
}  // namespace kvfork::testing
