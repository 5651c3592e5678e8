// Packed weights and whole products, through the Backend, on every code path and in every
// precision.
#include <gmock/gmock.h>

#include <array>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

#include "backend/cpu/context.h"
#include "backend/cpu/cpu_backend.h"
#include "base/text.h"
#include "kernels/fixtures.h"
#include "kvfork/error.h"

namespace kvfork {
namespace {

using kernels::bits_of;
using kernels::kFloat32Roundoff;

constexpr Element kElements[] = {Element::kFloat32, Element::kFloat16, Element::kBFloat16};

class Tensor final : public TensorSource {
 public:
  Tensor(std::string name, Element element, std::size_t width, std::vector<float> values)
      : name_(std::move(name)),
        element_(element),
        shape_{values.size() / width, width},
        values_(std::move(values)),
        bytes_(values_.size() * size_of(element)) {
    for (std::size_t i = 0; i < values_.size(); ++i) {
      values_[i] = kernels::store(values_[i], element, bytes_.data(), i);
    }
  }

  const std::string& name() const override { return name_; }
  Element element() const override { return element_; }
  const std::vector<std::size_t>& shape() const override { return shape_; }
  void read_rows(std::size_t first, std::size_t count, void* out) const override {
    const std::size_t row_bytes = columns() * size_of(element_);
    std::memcpy(out, &bytes_.at(first * row_bytes), count * row_bytes);
  }

  float at(std::size_t row, std::size_t column) const { return values_[row * columns() + column]; }

 private:
  std::string name_;
  Element element_;
  std::vector<std::size_t> shape_;
  std::vector<float> values_;  // As stored.
  std::vector<std::byte> bytes_;
};

struct Shape {
  std::size_t rows = 1;
  std::size_t inputs = 1;
  std::vector<std::size_t> parts;  // The outputs of each.
  bool transposed = false;
  bool biased = false;
  Output output = Output::kPlain;
  Element element = Element::kBFloat16;
};

// A number, and how far from it a result may lie.
struct Estimate {
  double value = 0;
  double error = 0;
};

// These activations have slopes below 1.2, and a dozen roundings of their own.
Estimate activate(Output output, Estimate sum) {
  const double x = sum.value;
  double factor = 1 / (1 + std::exp(-x));
  if (output == Output::kGeluErf) factor = std::erfc(-x / std::numbers::sqrt2) / 2;
  if (output == Output::kGeluTanh) {
    factor = (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
  }
  return {x * factor, 1.2 * sum.error + 12 * kFloat32Roundoff * std::abs(x)};
}

class Matrices : public kernels::PathTest {
 protected:
  template <typename Check>
  void for_each_precision(Check check) {
    for (const Precision precision :
         {Precision::kFloat32, Precision::kBFloat16, Precision::kInt8}) {
      SCOPED_TRACE((std::array{"float32", "bfloat16", "int8"}[static_cast<int>(precision)]));
      precision_ = precision;
      const std::unique_ptr<Backend> backend = make_cpu_backend(path(), precision, 3, profile_);
      backend->open_pages({1, 1, 2, 2, backend->state_element()}, 1);
      check(*backend);
    }
  }

  MatrixSource random_source(const Shape& shape) {
    MatrixSource source{.transposed = shape.transposed, .output = shape.output};
    for (const std::size_t outputs : shape.parts) {
      source.parts.push_back(std::make_shared<Tensor>("weight", shape.element,
                                                      shape.transposed ? outputs : shape.inputs,
                                                      uniform(outputs * shape.inputs)));
    }
    if (shape.biased) source.bias = uniform(std::reduce(shape.parts.begin(), shape.parts.end()));
    return source;
  }

  // [outputs][inputs], over all the parts.
  static std::vector<std::vector<float>> columns_of(const MatrixSource& source) {
    std::vector<std::vector<float>> columns;
    for (const auto& part : source.parts) {
      const auto& tensor = static_cast<const Tensor&>(*part);
      const std::size_t outputs = source.transposed ? tensor.columns() : tensor.rows();
      for (std::size_t output = 0; output < outputs; ++output) {
        auto& column = columns.emplace_back(source.transposed ? tensor.rows() : tensor.columns());
        for (std::size_t k = 0; k < column.size(); ++k) {
          column[k] = source.transposed ? tensor.at(k, output) : tensor.at(output, k);
        }
      }
    }
    return columns;
  }

  float as_input(float x) const {
    return precision_ == Precision::kBFloat16 ? kernels::rounded(x, Element::kBFloat16) : x;
  }

  // In int8, a group's peak is within five deviations, so rounding adds noise of at most
  // 5 / 127 / sqrt(12) of the signal on each side. This allows that noise six deviations.
  static constexpr double kInt8Error = 0.07;

  Estimate dot(std::span<const float> x, std::span<const float> w) const {
    double sum = 0;
    double x_squares = 0;
    double w_squares = 0;
    for (std::size_t k = 0; k < w.size(); ++k) {
      sum += double{as_input(x[k])} * as_input(w[k]);
      x_squares += x[k] * x[k];
      w_squares += w[k] * w[k];
    }
    const double relative = precision_ == Precision::kInt8
                                ? std::numbers::sqrt2 * kInt8Error / std::sqrt(w.size())
                                : (w.size() + 2.0) * kFloat32Roundoff;
    return {sum, relative * std::sqrt(x_squares * w_squares)};
  }

  cpu::Rows random_rows(std::size_t count, std::size_t width) {
    cpu::Rows rows;
    rows.reshape(count, width);
    for (std::size_t row = 0; row < count; ++row) {
      std::ranges::copy(uniform(rows.stride()), rows[row]);
    }
    return rows;
  }

  void expect_product(Backend& backend, const Shape& shape) {
    SCOPED_TRACE(concat(shape.rows, " rows, ", shape.inputs, " inputs, ", name_of(shape.element),
                        shape.transposed ? ", transposed" : ""));
    const MatrixSource source = random_source(shape);
    const auto columns = columns_of(source);
    const std::size_t width = columns.size() / (shape.output == Output::kSwiGlu ? 2 : 1);
    const cpu::Rows in = random_rows(shape.rows, shape.inputs);
    const cpu::Rows before = random_rows(shape.rows, width);
    cpu::Rows out = random_rows(shape.rows, width);
    std::copy_n(before[0], shape.rows * before.stride(), out[0]);
    backend.project(in, nullptr, *backend.pack(source), out);
    ASSERT_EQ(out.width(), width);

    for (std::size_t i = 0; i < shape.rows * width; ++i) {
      const std::size_t row = i / width;
      const auto sum = [&](std::size_t column) {
        Estimate result = dot({in[row], shape.inputs}, columns[column]);
        if (shape.biased) result.value += source.bias[column];
        result.error += kFloat32Roundoff * std::abs(result.value);
        return result;
      };
      Estimate expected = sum(i % width);
      if (shape.output == Output::kResidual) {
        expected.value += before[row][i % width];
        expected.error += kFloat32Roundoff * std::abs(expected.value);
      } else if (shape.output != Output::kPlain) {
        expected = activate(shape.output, expected);
      }
      if (shape.output == Output::kSwiGlu) {
        const auto [gate, gate_error] = expected;
        const auto [up, up_error] = sum(width + i % width);
        expected = {gate * up, gate_error * (std::abs(up) + up_error) + std::abs(gate) * up_error};
      }
      ASSERT_NEAR(out[row][i % width], expected.value, expected.error) << "output " << i;
    }
  }

  void expect_products(const std::vector<Shape>& shapes) {
    for_each_precision([&](Backend& backend) {
      for (const Shape& shape : shapes) expect_product(backend, shape);
    });
  }

  static std::vector<float> logits_of(Backend& backend, const Matrix& head, std::size_t count,
                                      const std::vector<float>& hidden) {
    std::vector<float> logits(count);
    const HeadRow row{.hidden = hidden.data(), .reduction = {.all_logits = logits}};
    backend.head(head, {&row, 1});
    return logits;
  }

  Precision precision() const { return precision_; }

 private:
  Precision precision_ = Precision::kFloat32;
  Profile profile_;
};

TEST_P(Matrices, EverySourceLayoutMatchesTheReferenceAtAwkwardSizes) {
  std::vector<Shape> shapes;
  for (const Element element : kElements) {
    for (const bool transposed : {false, true}) {
      for (const std::size_t inputs : {1, 7, 65, 256, 257, 576}) {
        shapes.push_back({.rows = pick(1, 14),
                          .inputs = inputs,
                          .parts = {pick(1, 40), pick(1, 20), pick(1, 20)},
                          .transposed = transposed,
                          .biased = pick(0, 1) == 1,
                          .element = element});
      }
    }
  }
  expect_products(shapes);
}

TEST_P(Matrices, EveryOutputFunctionMatchesTheReference) {
  using enum Output;
  std::vector<Shape> shapes;
  for (const Output output : {kResidual, kGeluTanh, kGeluErf, kSwiGlu}) {
    for (const bool transposed : {false, true}) {
      for (const bool biased : {false, true}) {
        const std::size_t width = pick(1, 150);
        shapes.push_back({pick(1, 14), 70, {width, width}, transposed, biased, output});
      }
    }
  }
  expect_products(shapes);
}

TEST_P(Matrices, ManyBlocksOfRowsAndSlabsOfTheDepthMatchTheReference) {
  expect_products({{401, 40, {150, 150}, false, true, Output::kSwiGlu},
                   {140, 3401, {17}, false, true, Output::kResidual},
                   {61, 2500, {17}, true, false, Output::kPlain, Element::kFloat16}});
}

TEST_P(Matrices, SourcesThatSeveralThreadsPackMatchTheReference) {
  expect_products({{1, 1031, {1100}, false}, {1, 1100, {1031}, true}});
}

TEST_P(Matrices, PartsOfDifferentElementTypesKeepTheirValues) {
  for_each_precision([&](Backend& backend) {
    MatrixSource source;
    for (const Element element : kElements) {
      source.parts.push_back(std::make_shared<Tensor>("weight", element, 33, uniform(5 * 33)));
    }
    const std::vector<float> hidden = uniform(33);
    const auto columns = columns_of(source);
    const auto logits = logits_of(backend, *backend.pack(source), columns.size(), hidden);
    for (std::size_t i = 0; i < columns.size(); ++i) {
      const Estimate expected = dot(hidden, columns[i]);
      ASSERT_NEAR(logits[i], expected.value, expected.error);
    }
  });
}

TEST_P(Matrices, ASelectionOfAHeadHasTheBitsOfTheWhole) {
  constexpr std::size_t kTokens = 100;
  const std::vector<Token> chosen = {99, 0, 17, 17, 64, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89, 15, 16};
  for_each_precision([&](Backend& backend) {
    for (const Element element : kElements) {
      MatrixSource source = random_source({.inputs = 301, .parts = {kTokens}, .element = element});
      source.is_head = true;
      const auto head = backend.pack(source);
      const std::vector<float> hidden = uniform(301);
      const std::vector<float> whole = logits_of(backend, *head, kTokens, hidden);
      std::vector<float> expected(chosen.size());
      std::ranges::transform(chosen, expected.begin(), [&](Token token) { return whole[token]; });
      EXPECT_EQ(bits_of(logits_of(backend, *backend.select(*head, chosen), chosen.size(), hidden)),
                bits_of(expected));
    }
  });
}

// In int8 the bound is that of what sets the embeddings apart, which is a tenth of their size.
TEST_P(Matrices, WhatAHeadsEmbeddingsShareCostsNoAccuracy) {
  constexpr std::size_t kWidth = 300;
  constexpr std::size_t kTokens = 200;
  constexpr float kShared = 6;
  for_each_precision([&](Backend& backend) {
    const MatrixSource source{
        .parts = {std::make_shared<Tensor>("head", Element::kBFloat16, kWidth,
                                           uniform(kTokens * kWidth, kShared - 1, kShared + 1))},
        .is_head = true};
    const std::vector<float> hidden = uniform(kWidth);
    const std::vector<float> logits = logits_of(backend, *backend.pack(source), kTokens, hidden);
    auto columns = columns_of(source);
    for (std::size_t token = 0; token < kTokens; ++token) {
      Estimate expected = dot(hidden, columns[token]);
      for (float& weight : columns[token]) weight -= kShared;
      if (precision() == Precision::kInt8) expected.error = dot(hidden, columns[token]).error;
      ASSERT_NEAR(logits[token], expected.value, expected.error) << "token " << token;
    }
  });
}

TEST_P(Matrices, EmbeddingAddsARowOfPositionsToARowOfTokensOrAVector) {
  constexpr std::size_t kWidth = 321;
  // Each of 384 rotated values moves by half a step at most, and the rotation keeps distances. The
  // peak is within five deviations of 1 / sqrt(3).
  const double int8_distance = std::sqrt(384) * 0.5 * (5 / std::numbers::sqrt3 / 127);
  const std::vector<PageId> pages = {0};
  const std::vector<float> given = uniform(kWidth);
  const Batch batch{.inputs = {Token{36}, given.data(), Token{0}, Token{16}},
                    .strands = {{.position = 14, .count = 4, .pages = pages}}};
  for_each_precision([&](Backend& backend) {
    for (const Element element : kElements) {
      for (const bool is_tied : {false, true}) {
        MatrixSource tokens = random_source({.inputs = kWidth, .parts = {37}, .element = element});
        MatrixSource places = random_source({.inputs = kWidth, .parts = {18}, .element = element});
        tokens.is_head = is_tied;
        tokens.lookup_only = !is_tied;
        places.lookup_only = true;
        cpu::Rows out;
        backend.begin(batch);
        backend.embed(*backend.pack(tokens), backend.pack(places).get(), out);

        for (std::size_t row = 0; row < batch.rows(); ++row) {
          const Token* const token = std::get_if<Token>(&batch.inputs[row]);
          const std::vector<float> own = token != nullptr ? columns_of(tokens)[*token] : given;
          const std::vector<float> place = columns_of(places)[14 + row];
          // Only a table that is also multiplied loses precision.
          const bool is_rounded = is_tied && token != nullptr;
          double squares = 0;
          for (std::size_t k = 0; k < kWidth; ++k) {
            const float exact = (is_rounded ? as_input(own[k]) : own[k]) + place[k];
            squares += std::pow(out[row][k] - exact, 2);
          }
          const bool is_quantised = is_rounded && precision() == Precision::kInt8;
          ASSERT_LE(std::sqrt(squares), is_quantised ? int8_distance : 0) << "row " << row;
        }
      }
    }
  });
}

TEST_P(Matrices, ANonFiniteWeightIsRefusedByItsTensorsName) {
  using Limits = std::numeric_limits<float>;
  constexpr std::size_t kSide = 35;
  for_each_precision([&](Backend& backend) {
    for (const Element element : kElements) {
      for (const float fault : {Limits::quiet_NaN(), Limits::infinity(), -Limits::infinity()}) {
        for (MatrixSource source : std::vector<MatrixSource>{
                 {}, {.transposed = true}, {.lookup_only = true}, {.is_head = true}}) {
          std::vector<float> values = uniform(kSide * kSide);
          if (!source.is_head) {
            source.parts.push_back(std::make_shared<Tensor>("q_proj", element, kSide, values));
          }
          values[std::array{0UL, values.size() - 1, pick(0, values.size() - 1)}[pick(0, 2)]] =
              fault;
          source.parts.push_back(std::make_shared<Tensor>("k_proj", element, kSide, values));
          EXPECT_THAT([&] { backend.pack(source); },
                      ::testing::ThrowsMessage<ModelError>(::testing::HasSubstr("k_proj")))
              << fault << " in " << name_of(element);
        }
      }
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Backend, Matrices, Matrices::every_path(), Matrices::path_name);

}  // namespace
}  // namespace kvfork
