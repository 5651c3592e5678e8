// What a matrix is good for besides project(): embed(), and logits of all or of a select() few.
#include <gmock/gmock.h>

#include <array>
#include <cmath>
#include <limits>
#include <numbers>
#include <vector>

#include "base/text.h"
#include "conformance/harness/rig.h"
#include "kvfork/error.h"

namespace kvfork::testing {
namespace {

using reference::Estimates;

constexpr std::array kElements = {Element::kFloat32, Element::kFloat16, Element::kBFloat16};

using Weights = TargetTest;

TEST_P(Weights, TheBackendIsTheTargets) {
  Rig rig(target(), 300);
  if (target().isa.empty()) {
    EXPECT_THAT(target().device, ::testing::StartsWith(rig->device()));
  } else {
    EXPECT_EQ(rig->isa(), target().isa);
  }
  EXPECT_EQ(name_of(rig->formats().state), target().dtype == "float32" ? "float32" : "bfloat16");
  EXPECT_GT(rig->free_bytes(), 0U);
  EXPECT_GE(rig->page_bytes(rig.shape()), kPageTokens * rig.shape().token_bytes());

  const std::size_t before = rig->weight_bytes();
  rig.lookup(random_table(dice, 100, 300));
  EXPECT_GE(rig->weight_bytes() - before, 100 * 300 * sizeof(float));
}

TEST_P(Weights, ANonFiniteOneIsRefusedByItsTensorsName) {
  using Limits = std::numeric_limits<float>;
  constexpr std::size_t kSide = 35;
  Rig rig(target(), kSide);
  for (const Element element : kElements) {
    for (const float fault : {Limits::quiet_NaN(), Limits::infinity(), -Limits::infinity()}) {
      for (MatrixSource source : std::vector<MatrixSource>{
               {}, {.transposed = true}, {.is_exact = true}, {.is_head = true}}) {
        Table table = random_table(dice, kSide, kSide);
        if (!source.is_head) source.parts.push_back(tensor_of(table, element, false, "q_proj"));
        const std::size_t at =
            std::array{0UL, kSide * kSide - 1, dice.between(1, 1000)}[dice.between(0, 2)];
        table[at / kSide][at % kSide] = fault;
        source.parts.push_back(tensor_of(table, element, false, "k_proj"));
        EXPECT_THAT([&] { rig.pack(source); },
                    ::testing::ThrowsMessage<ModelError>(::testing::HasSubstr("k_proj")))
            << fault << " in " << name_of(element);
      }
    }
  }
}

TEST_P(Weights, ASelectionOfAHeadHasTheBitsOfTheWhole) {
  constexpr std::size_t kTokens = 100;
  constexpr std::size_t kWidth = 301;
  Rig rig(target(), kWidth);
  for (const Element element : kElements) {
    const Matrix& head = rig.pack(
        {.parts = {tensor_of(random_table(dice, kTokens, kWidth), element)}, .is_head = true});
    const std::vector<float> hidden = dice.floats(kWidth);
    const std::vector<float> whole = rig.logits(head, kTokens, hidden);
    for (const std::size_t count : {1, 17, 130}) {
      std::vector<Token> chosen(count, kTokens - 1);
      std::vector<float> expected(count, whole.back());
      for (std::size_t i = 1; i < count; ++i) {
        chosen[i] = static_cast<Token>(dice.between(0, kTokens - 1));
        expected[i] = whole[chosen[i]];
      }
      EXPECT_EQ(bits_of(rig.logits(*rig->select(head, chosen), count, hidden)), bits_of(expected));
    }
  }
}

// In int8 the bound is that of what sets the embeddings apart, which is a tenth of their size.
TEST_P(Weights, WhatAHeadsEmbeddingsShareCostsNoAccuracy) {
  constexpr std::size_t kWidth = 300;
  constexpr float kShared = 6;
  const Arithmetic arithmetic = target().formats().arithmetic;
  const Table rows = held_as(Element::kBFloat16, random_table(dice, 200, kWidth, 1, kShared));
  const std::vector<float> hidden = dice.floats(kWidth);
  const Estimates x = reference::as_input(reference::exactly(hidden), arithmetic);
  Estimates expected;
  for (const std::vector<float>& row : rows) {
    Estimates weights = reference::exactly(row);
    expected.push_back(reference::dot(x, weights, arithmetic));
    if (arithmetic != Arithmetic::kInt8) continue;
    for (reference::Estimate& weight : weights) weight.value -= kShared;
    expected.back().error = reference::dot(x, weights, arithmetic).error;
  }

  Rig rig(target(), kWidth);
  const Matrix& head = rig.pack({.parts = {tensor_of(rows, Element::kBFloat16)}, .is_head = true});
  EXPECT_TRUE(reference::matches(rig.logits(head, rows.size(), hidden), expected));
}

KVFORK_ON_EVERY_TARGET(Weights);

class Embed : public TargetTest {
 protected:
  static constexpr std::size_t kWidth = 321;

  // Only a table that is also multiplied loses precision.
  void expect_sums(Element element, bool is_tied, bool has_positions) {
    SCOPED_TRACE(concat(name_of(element), is_tied ? ", tied" : ""));
    const Table tokens = held_as(element, random_table(dice, 37, kWidth));
    const Table places = held_as(element, random_table(dice, 70, kWidth, has_positions ? 1 : 0));
    const Table vectors = random_table(dice, 2, kWidth);
    std::vector<float> transient_hidden(kWidth);
    const std::array<PageId, 4> pages = {3, 1, 0, 2};
    const Batch batch = {
        .inputs = {36, vectors[0].data(), 0, 16, 16, vectors[1].data(), 5},
        .chunks = {{0, 30, 4, std::span(pages).first(2)},
                   {4, 0, 2, std::span(pages).last(1)},
                   {6, 69, 1, std::span(pages).first(3), {}, transient_hidden.data()}}};
    const std::array positions = {30, 31, 32, 33, 0, 1, 69};

    Rig rig(target(), kWidth);
    const Matrix& token_table =
        rig.pack({.parts = {tensor_of(tokens, element)}, .is_exact = !is_tied, .is_head = is_tied});
    const Matrix& place_table = rig.pack({.parts = {tensor_of(places, element)}, .is_exact = true});
    Activations& x = rig.activations();
    const Rig::Outcome outcome = rig.step(batch, [&] {
      rig->embed(token_table, has_positions ? &place_table : nullptr, x);
      rig.finish_unchanged(x);
    });

    const Table kept =
        is_tied && target().dtype == "bfloat16" ? held_as(Element::kBFloat16, tokens) : tokens;
    for (std::size_t row = 0; row < batch.rows(); ++row) {
      const Token* const token = std::get_if<Token>(&batch.inputs[row]);
      const float* own =
          token != nullptr ? kept[*token].data() : std::get<const float*>(batch.inputs[row]);
      double squares = 0;
      for (std::size_t k = 0; k < kWidth; ++k) {
        squares += std::pow(outcome.hidden[row][k] - (own[k] + places[positions[row]][k]), 2);
      }
      const bool is_quantised = is_tied && token != nullptr && target().dtype == "int8";
      EXPECT_LE(std::sqrt(squares), is_quantised ? int8_distance() : 0) << "row " << row;
    }
  }

 private:
  // Each of 384 rotated values moves by half a step at most, and the rotation keeps distances. The
  // peak is within five deviations of 1 / sqrt(3).
  static double int8_distance() { return std::sqrt(384) * 0.5 * (5 / std::numbers::sqrt3 / 127); }
};

TEST_P(Embed, AddsARowOfPositionsToARowOfTokensOrAVector) {
  for (const Element element : kElements) {
    for (const bool is_tied : {false, true}) {
      for (const bool has_positions : {false, true}) expect_sums(element, is_tied, has_positions);
    }
  }
}

KVFORK_ON_EVERY_TARGET(Embed);

}  // namespace
}  // namespace kvfork::testing
