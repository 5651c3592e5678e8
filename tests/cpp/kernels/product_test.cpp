#include <cmath>
#include <limits>
#include <numbers>
#include <string_view>

#include "base/text.h"
#include "kernels/fixtures.h"

namespace kvfork::kernels {
namespace {

struct Format {
  Element precision;
  Element weights;
};

constexpr Format kFormats[] = {{Element::kFloat32, Element::kFloat32},
                               {Element::kFloat32, Element::kFloat16},
                               {Element::kFloat32, Element::kBFloat16},
                               {Element::kBFloat16, Element::kBFloat16}};

struct Weights {
  Weights(Format types, std::size_t column_length, std::vector<float> numbers)
      : format(types),
        depth(column_length),
        columns(numbers.size() / depth),
        values(std::move(numbers)),
        packed(round_up(depth, kOperandDepthStep) * columns * size_of(format.weights)) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      values[i] = store(values[i], format.weights, packed.data(), index(i % depth, i / depth));
    }
  }

  std::size_t index(std::size_t k, std::size_t column) const {
    return panel_index(format.weights, round_up(depth, kOperandDepthStep), k, column);
  }
  std::string describe() const {
    return concat(name_of(format.precision), " with ", name_of(format.weights), " weights, depth ",
                  depth, ", ", columns, " columns");
  }

  Format format;
  std::size_t depth;
  std::size_t columns;
  std::vector<float> values;  // [columns][depth], as stored
  std::vector<std::byte> packed;
};

class Product : public PathTest {
 protected:
  // Returns [rows][columns]. The depth goes in pieces of `piece`, each resuming the last.
  static std::vector<float> multiply(std::span<const float> x, const Weights& weights,
                                     std::size_t tile_rows, std::size_t piece = 1 << 20) {
    const FloatKernels& kernels = in(weights.format.precision);
    const std::size_t element_bytes = size_of(weights.format.weights);
    const std::size_t rows = x.size() / weights.depth;
    const std::size_t panels = weights.columns / kLanes;
    std::vector<Line> sums = unwritten_lines(panels * rows + 1);

    for (std::size_t k = 0; k < weights.depth; k += piece) {
      const std::size_t depth = std::min(piece, weights.depth - k);
      const std::size_t tile_stride = operand_lines(kernels, depth) * tile_rows;
      std::vector<Line> operand = unwritten_lines(operand_lines(kernels, depth) * rows);
      for (std::size_t row = 0; row < rows; ++row) {
        const std::size_t tile = row / tile_rows;
        kernels.pack_row(&x[row * weights.depth + k], depth,
                         &operand[tile * tile_stride + row % tile_rows],
                         std::min(tile_rows, rows - tile * tile_rows));
      }
      kernels.multiply({.operand = operand.data(),
                        .rows = rows,
                        .tile_rows = tile_rows,
                        .tile_stride = tile_stride,
                        .depth = round_up(depth, 2),
                        .weights = &weights.packed[weights.index(k, 0) * element_bytes],
                        .panels = panels,
                        .panel_bytes = weights.index(0, kLanes) * element_bytes,
                        .sums = sums.data(),
                        .resume = k > 0},
                       weights.format.weights);
    }
    EXPECT_EQ(sums.back().lanes[0], kUnwritten);
    return by_rows(sums, rows, weights.columns);
  }

  // Each term of a chain of n is rounded at most n + 1 times, counting its own product.
  static void expect_product(std::span<const float> x, const Weights& weights,
                             std::span<const float> out) {
    const std::size_t depth = weights.depth;
    for (std::size_t i = 0; i < out.size(); ++i) {
      double exact = 0;
      double magnitude = 0;
      for (std::size_t k = 0; k < depth; ++k) {
        const double input = rounded(x[i / weights.columns * depth + k], weights.format.precision);
        const double term = input * weights.values[i % weights.columns * depth + k];
        exact += term;
        magnitude += std::abs(term);
      }
      ASSERT_NEAR(out[i], exact, (depth + 1.0) * kFloat32Roundoff * magnitude)
          << weights.describe() << "; output " << i << " of " << out.size();
    }
  }
};

TEST_P(Product, EveryTileShapeMatchesTheReference) {
  for (const Format format : kFormats) {
    for (std::size_t rows = 1; rows <= in(format.precision).blocking.tile_rows; ++rows) {
      // Fifteen panels leave a remainder for every narrower tile.
      const Weights weights(format, 38, uniform(38 * 15 * kLanes));
      const std::vector<float> x = uniform(rows * weights.depth);
      expect_product(x, weights, multiply(x, weights, rows));
    }
  }
}

TEST_P(Product, RaggedBlocksMatchTheReference) {
  for (const Format format : kFormats) {
    for (const std::size_t depth : {1, 2, 7, 15, 16, 17, 31, 32, 33, 64, 95, 258}) {
      const Weights weights(format, depth, uniform(depth * pick(1, 9) * kLanes));
      const std::vector<float> x = uniform(pick(1, 70) * depth);
      expect_product(x, weights,
                     multiply(x, weights, pick(1, in(format.precision).blocking.tile_rows)));
    }
  }
}

TEST_P(Product, BitsDependOnNeitherTheTileNorTheSplitOfTheDepth) {
  constexpr std::size_t kDepth = 151;
  constexpr std::size_t kRows = 37;
  for (const Format format : kFormats) {
    const Weights weights(format, kDepth, uniform(kDepth * 7 * kLanes));
    const std::vector<float> x = uniform(kRows * kDepth);
    std::vector<float> alone;
    for (std::size_t row = 0; row < kRows; ++row) {
      const auto out = multiply(std::span(x).subspan(row * kDepth, kDepth), weights, 1);
      alone.insert(alone.end(), out.begin(), out.end());
    }
    for (std::size_t tile_rows = 1; tile_rows <= in(format.precision).blocking.tile_rows;
         ++tile_rows) {
      for (const std::size_t piece : {2, 22, 32, 64, 96, 152, 160}) {
        // AMX sums a whole step at once, so its depth cannot be split within one.
        const bool splits_a_step = piece < kDepth && piece % kOperandDepthStep != 0;
        if (splits_a_step && std::string_view(in(format.precision).family) == "amx") continue;
        ASSERT_EQ(bits_of(multiply(x, weights, tile_rows, piece)), bits_of(alone))
            << weights.describe() << "; tiles of " << tile_rows << ", pieces of " << piece;
      }
    }
  }
}

TEST_P(Product, BFloat16RoundsActivationsToNearestEven) {
  const Weights ones(kFormats[3], 1, std::vector<float>(kLanes, 1));
  const auto round = [&](float x) { return multiply({&x, 1}, ones, 1).front(); };
  EXPECT_EQ(round(0x1.01p0F), 1);
  EXPECT_EQ(round(0x1.010002p0F), 0x1.02p0F);
  EXPECT_EQ(round(-0x1.03p0F), -0x1.04p0F);
  EXPECT_EQ(round(0x1.ffp0F), 2);
}

TEST_P(Product, SubnormalFloat16WeightsKeepTheirValue) {
  const Weights tiny(kFormats[1], 1, std::vector<float>(kLanes, -0x3p-24F));
  EXPECT_EQ(multiply(std::vector<float>{2}, tiny, 1).front(), -0x3p-23F);
}

TEST_P(Product, NotANumberSpoilsOnlyItsOwnRow) {
  for (const Format format : kFormats) {
    const Weights weights(format, 9, uniform(9 * kLanes));
    std::vector<float> x = uniform(3 * weights.depth);
    x[weights.depth] = std::numeric_limits<float>::quiet_NaN();
    const std::vector<float> out = multiply(x, weights, in(format.precision).blocking.tile_rows);
    for (std::size_t i = 0; i < out.size(); ++i) ASSERT_EQ(std::isnan(out[i]), i / kLanes == 1);
  }
}

INSTANTIATE_TEST_SUITE_P(Kernels, Product, PathTest::every_path(), PathTest::path_name);

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

class Finish : public PathTest {
 protected:
  static constexpr std::size_t kRows = 5;
  static constexpr std::size_t kPanels = 14;
  static constexpr std::size_t kStride = kPanels * kLanes + 3;
  static constexpr float kLimit = 3;

  struct Expected {
    double value;
    double tolerance;
  };

  // `reference` takes the biased sum, the next panel's (for a gate), and the output's old value.
  template <typename Reference>
  void expect_epilogue(Output epilogue, Reference reference) {
    const std::size_t inputs = is_gated(epilogue) ? 2 : 1;
    // The last two ranges are far past where an exponential overflows.
    for (const float range : {0.01F, 1.0F, 6.0F, 200.0F, 1e15F}) {
      for (const bool biased : {false, true}) {
        std::vector<Line> sums(kPanels * kRows);
        for (Line& line : sums) std::ranges::copy(uniform(kLanes, -range, range), line.lanes);
        const std::vector<float> bias = uniform(kPanels * kLanes);
        const std::vector<float> before = uniform(kRows * kStride);
        std::vector<float> out = before;
        path().finish({.sums = sums.data(),
                       .rows = kRows,
                       .panels = kPanels,
                       .bias = biased ? bias.data() : nullptr,
                       .epilogue = epilogue,
                       .limit = kLimit,
                       .out = out.data(),
                       .out_stride = kStride});

        for (std::size_t i = 0; i < out.size(); ++i) {
          const std::size_t panel = i % kStride / kLanes * inputs;
          const std::size_t lane = i % kStride % kLanes;
          const auto input = [&](std::size_t from) {
            const float sum = sums[from * kRows + i / kStride].lanes[lane];
            return biased ? sum + bias[from * kLanes + lane] : sum;
          };
          const Expected expected =
              panel < kPanels ? reference(input(panel), input(panel + inputs - 1), before[i])
                              : Expected{before[i], 0};
          ASSERT_NEAR(out[i], expected.value, expected.tolerance) << i << " within " << range;
        }
      }
    }
  }

  // An activation is x times a factor in [0, 1], which a dozen roundings may move.
  static constexpr double kFactorError = 12 * kFloat32Roundoff;
};

TEST_P(Finish, StoresExactly) {
  expect_epilogue(Output::kPlain, [](float x, float, float) { return Expected{x, 0}; });
}

TEST_P(Finish, EachRowGetsItsOwnBias) {
  const std::vector<Line> sums(2 * kRows);
  const std::vector<float> row_bias = uniform(kRows);
  std::vector<float> out(kRows * 2 * kLanes);
  path().finish({.sums = sums.data(),
                 .rows = kRows,
                 .panels = 2,
                 .row_bias = row_bias.data(),
                 .out = out.data(),
                 .out_stride = 2 * kLanes});
  for (std::size_t i = 0; i < out.size(); ++i) EXPECT_EQ(out[i], row_bias[i / (2 * kLanes)]);
}

TEST_P(Finish, AddsExactly) {
  expect_epilogue(Output::kResidual,
                  [](float x, float, float old) { return Expected{x + old, 0}; });
}

TEST_P(Finish, GeluTanhMatchesTheReference) {
  expect_epilogue(Output::kGeluTanh, [](double x, double, double) {
    const double inner = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
    return Expected{x * (1 + std::tanh(inner)) / 2, kFactorError * std::abs(x)};
  });
}

TEST_P(Finish, GeluErfMatchesTheReference) {
  expect_epilogue(Output::kGeluErf, [](double x, double, double) {
    return Expected{x * std::erfc(-x / std::numbers::sqrt2) / 2, kFactorError * std::abs(x)};
  });
}

TEST_P(Finish, SwiGluMatchesTheReference) {
  expect_epilogue(Output::kSwiGlu, [](double gate, double up, double) {
    return Expected{gate * sigmoid(gate) * up, kFactorError * std::abs(gate * up)};
  });
}

TEST_P(Finish, RelusAreExact) {
  expect_epilogue(Output::kRelu,
                  [](float x, float, float) { return Expected{std::max(x, 0.0F), 0}; });
  expect_epilogue(Output::kReluSquared,
                  [](float x, float, float) { return Expected{x > 0 ? x * x : 0, 0}; });
}

TEST_P(Finish, ACapMatchesTheReference) {
  expect_epilogue(Output::kCapped, [](double x, double, double) {
    return Expected{kLimit * std::tanh(x / kLimit), kFactorError * kLimit};
  });
}

TEST_P(Finish, GeGluMatchesTheReference) {
  expect_epilogue(Output::kGeGlu, [](double x, double up, double) {
    const double inner = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
    return Expected{x * (1 + std::tanh(inner)) / 2 * up, kFactorError * std::abs(x * up)};
  });
}

TEST_P(Finish, AClampedSwiGluMatchesTheReference) {
  expect_epilogue(Output::kClampedSwiGlu, [](double gate, double up, double) {
    gate = std::min<double>(gate, kLimit);
    const double product = gate * (std::clamp<double>(up, -kLimit, kLimit) + 1);
    return Expected{product * sigmoid(1.702 * gate), kFactorError * std::abs(product)};
  });
}

INSTANTIATE_TEST_SUITE_P(Kernels, Finish, PathTest::every_path(), PathTest::path_name);

}  // namespace
}  // namespace kvfork::kernels
