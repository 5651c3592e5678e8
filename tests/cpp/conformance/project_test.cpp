// pack(), project() and finish(): every way to give a matrix, and every way to apply one.
#include <array>
#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "base/text.h"
#include "conformance/harness/rig.h"

namespace kvfork::testing {
namespace {

using reference::Estimate;
using reference::Estimates;
using reference::NormWeights;

enum class Normed : std::uint8_t { kNot, kRms, kLayer };

struct Part {
  std::size_t outputs = 1;
  Element element = Element::kBFloat16;
};

struct Shape {
  std::size_t rows = 1;
  std::size_t inputs = 1;
  std::vector<Part> parts;
  Output output = Output::kPlain;
  Normed normed = Normed::kNot;
  bool biased = false;
  bool transposed = false;

  std::size_t outputs() const {
    std::size_t count = 0;
    for (const Part& part : parts) count += part.outputs;
    return output == Output::kSwiGlu ? count / 2 : count;
  }
};

// The epsilon is large enough to matter.
NormWeights random_norm(Dice& dice, Normed normed, std::size_t width) {
  return {dice.floats(width, 0.5F, 1), dice.floats(normed == Normed::kLayer ? width : 0), 0.05F};
}

// One projection with random numbers, on a backend and by its definition.
class Projection {
 public:
  Projection(const Target& target, const Shape& shape, Dice& dice)
      : arithmetic_(target.formats().arithmetic),
        rig_(target, shape.outputs()),
        source_{.transposed = shape.transposed, .output = shape.output},
        in_(random_table(dice, shape.rows, shape.inputs, 2, 0.25F)),
        before_(random_table(dice, shape.rows, shape.outputs())) {
    // The sums then span the curved part of the activations, and their tails.
    const float spread = 4 / std::sqrt(static_cast<float>(shape.inputs));
    for (const auto [outputs, element] : shape.parts) {
      const Table part = held_as(element, random_table(dice, outputs, shape.inputs, spread));
      source_.parts.push_back(tensor_of(part, element, shape.transposed));
      for (const std::vector<float>& row : part) {
        weights_.push_back(reference::as_input(reference::exactly(row), arithmetic_));
      }
    }
    if (shape.biased) source_.bias = dice.floats(weights_.size());
    if (shape.normed != Normed::kNot) norm_ = random_norm(dice, shape.normed, shape.inputs);
    matrix_ = &rig_.pack(source_);
    tables_ = {&rig_.lookup(in_), &rig_.lookup(before_)};
  }

  // The rows from `first` on, as a batch of their own.
  Table run(std::size_t first, std::size_t count) {
    Batch batch = rig_.straight_batch(count);
    for (RowInput& input : batch.inputs) std::get<Token>(input) += static_cast<Token>(first);
    const std::unique_ptr<const Norm> norm = norm_ ? rig_.make_norm(*norm_) : nullptr;
    const Rig::Outcome outcome = rig_.step(batch, [&] {
      rig_->embed(*tables_[0], nullptr, *x_);
      if (source_.output == Output::kResidual) rig_->embed(*tables_[1], nullptr, *y_);
      rig_->project(*x_, norm.get(), *matrix_, *y_);
      rig_.finish_unchanged(*y_);
    });
    EXPECT_TRUE(outcome.failed_chunks.empty());
    return outcome.hidden;
  }

  Estimates expected(std::size_t row) const {
    const Estimates x = reference::as_input(
        norm_ ? reference::normalise(in_[row], *norm_) : reference::exactly(in_[row]), arithmetic_);
    const auto sum = [&](std::size_t output) {
      return reference::dot(x, weights_[output], arithmetic_) +
             Estimate{source_.bias.empty() ? 0 : source_.bias[output]};
    };
    Estimates out(before_[row].size());
    for (std::size_t i = 0; i < out.size(); ++i) {
      out[i] = sum(i);
      if (source_.output == Output::kResidual) {
        out[i] = out[i] + Estimate{before_[row][i]};
      } else if (source_.output != Output::kPlain) {
        out[i] = reference::activate(source_.output, out[i]);
      }
      if (source_.output == Output::kSwiGlu) out[i] = out[i] * sum(out.size() + i);
    }
    return out;
  }

 private:
  Arithmetic arithmetic_;
  Rig rig_;
  MatrixSource source_;
  Table in_;
  Table before_;                    // What a residual adds to.
  std::vector<Estimates> weights_;  // [outputs of all the parts][inputs]
  std::optional<NormWeights> norm_;

  const Matrix* matrix_ = nullptr;
  std::array<const Matrix*, 2> tables_{};
  Activations* x_ = &rig_.activations();
  Activations* y_ = &rig_.activations();
};

class Project : public TargetTest {
 protected:
  void expect_reference(const Shape& shape) {
    SCOPED_TRACE(concat(shape.rows, " x ", shape.inputs, " -> ", shape.outputs(), ", output ",
                        static_cast<int>(shape.output), ", norm ", static_cast<int>(shape.normed),
                        ", ", name_of(shape.parts[0].element), shape.biased ? ", biased" : "",
                        shape.transposed ? ", transposed" : ""));
    Projection projection(target(), shape, dice);
    const Table out = projection.run(0, shape.rows);
    for (std::size_t row = 0; row < shape.rows; ++row) {
      ASSERT_TRUE(reference::matches(out[row], projection.expected(row))) << "row " << row;
    }
  }
};

TEST_P(Project, EveryLayoutOfSource) {
  for (const Element element : {Element::kFloat32, Element::kFloat16, Element::kBFloat16}) {
    for (const bool transposed : {false, true}) {
      for (const std::size_t inputs : {1, 7, 65, 256, 257, 576}) {
        expect_reference({.rows = dice.between(1, 14),
                          .inputs = inputs,
                          .parts = {{dice.between(1, 40), element},
                                    {dice.between(1, 20), element},
                                    {dice.between(1, 20), element}},
                          .biased = dice.one_in(2),
                          .transposed = transposed});
      }
    }
  }
}

TEST_P(Project, PartsOfDifferentElements) {
  using enum Element;
  for (const bool transposed : {false, true}) {
    for (const std::vector<Part>& parts :
         {std::vector<Part>{{5, kFloat16}, {6, kBFloat16}},
          std::vector<Part>{{5, kBFloat16}, {3, kFloat32}, {9, kFloat16}}}) {
      expect_reference({.rows = 3, .inputs = 33, .parts = parts, .transposed = transposed});
    }
  }
}

TEST_P(Project, EveryOutputAfterEveryNorm) {
  using enum Output;
  for (const Output output : {kPlain, kResidual, kGeluTanh, kGeluErf, kSwiGlu}) {
    for (const Normed normed : {Normed::kNot, Normed::kRms, Normed::kLayer}) {
      for (const bool biased : {false, true}) {
        const Part part = {dice.between(1, 150), Element::kFloat32};
        expect_reference({dice.between(1, 20),
                          dice.between(8, 70),
                          {part, part},
                          output,
                          normed,
                          biased,
                          dice.one_in(2)});
      }
    }
  }
}

TEST_P(Project, ManyRowsAndLongSums) {
  expect_reference({401, 40, {{150}, {150}}, Output::kSwiGlu, Normed::kRms, true});
  expect_reference({140, 3401, {{17}}, Output::kResidual, Normed::kNot, true});
  expect_reference(
      {61, 2500, {{17, Element::kFloat16}}, Output::kPlain, Normed::kLayer, false, true});
}

TEST_P(Project, SourcesThatAreReadInPieces) {
  expect_reference({.inputs = 1031, .parts = {{1100, Element::kFloat32}}});
  expect_reference({.inputs = 1100, .parts = {{1031}}, .transposed = true});
}

// The counts lie on both sides of every likely height of a tile.
TEST_P(Project, ARowHasTheSameBitsInABatchOfAnySize) {
  constexpr std::size_t kRows = 261;
  const std::size_t wider = target().is_card() ? 5000 : 0;
  const Part half = {wider + 21, Element::kFloat16};
  for (const Shape& shape :
       {Shape{kRows, 331, {{wider + 67}}, Output::kResidual, Normed::kLayer, true},
        Shape{kRows, 75, {half, half}, Output::kSwiGlu, Normed::kRms},
        Shape{kRows, 130, {{wider + 9, Element::kFloat32}}, Output::kGeluTanh}}) {
    Projection projection(target(), shape, dice);
    const Table all = projection.run(0, kRows);
    ASSERT_TRUE(reference::matches(all.back(), projection.expected(kRows - 1)));
    for (const std::size_t count : {1, 2, 3, 4, 5, 7, 8, 9, 13, 16, 17, 32, 33, 64, 65, 128, 129}) {
      const std::size_t first = dice.between(0, kRows - count);
      const Table some = projection.run(first, count);
      for (std::size_t row = 0; row < count; ++row) {
        ASSERT_EQ(bits_of(some[row]), bits_of(all[first + row])) << row << " of " << count;
      }
    }
  }
}

KVFORK_ON_EVERY_TARGET(Project);

using FinalNorm = TargetTest;

TEST_P(FinalNorm, NormalisesEachRow) {
  for (const Normed normed : {Normed::kRms, Normed::kLayer}) {
    for (const std::size_t width : {1, 2, 31, 33, 257, 1030}) {
      const Table in = random_table(dice, 5, width, 1, 0.5F);
      const NormWeights weights = random_norm(dice, normed, width);
      Rig rig(target(), width);
      const Matrix& table = rig.lookup(in);
      const std::unique_ptr<const Norm> norm = rig.make_norm(weights);
      Activations& x = rig.activations();
      const Table out = rig.step(rig.straight_batch(in.size(), 30),
                                 [&] {
                                   rig->embed(table, nullptr, x);
                                   rig->finish(x, *norm);
                                 })
                            .hidden;
      for (std::size_t row = 0; row < in.size(); ++row) {
        EXPECT_TRUE(reference::matches(out[row], reference::normalise(in[row], weights)));
      }
    }
  }
}

KVFORK_ON_EVERY_TARGET(FinalNorm);

}  // namespace
}  // namespace kvfork::testing
