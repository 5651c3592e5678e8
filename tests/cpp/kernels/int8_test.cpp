#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "kernels/fixtures.h"

namespace kvfork::kernels {
namespace {

// Around the ends of a rotation and of a group, and the widths of two real models.
constexpr std::size_t kDepths[] = {1, 3, 63, 64, 65, 200, 256, 257, 576, 960};

// Signs, and then the Hadamard matrix, on each block of the row padded with zeros.
std::vector<double> rotated(std::span<const float> row) {
  constexpr std::uint64_t kSigns = 0x9E3779B97F4A7C15U;
  std::vector<double> out(round_up(row.size(), kRotationWidth));
  for (std::size_t k = 0; k < row.size(); ++k) {
    const std::size_t from = k % kRotationWidth;
    for (std::size_t to = 0; to < kRotationWidth; ++to) {
      const bool is_negative = (std::popcount(from & to) + (kSigns >> from)) % 2 == 1;
      out[k - from + to] += (is_negative ? -row[k] : row[k]) / 8.0;
    }
  }
  return out;
}

// A row of activations or a column of weights, in no layout.
struct Quantised {
  std::vector<std::int8_t> integers;  // [the padded depth]
  std::vector<float> scales;          // [groups]

  std::span<const std::int8_t> group(std::size_t index) const {
    const auto rest = std::span(integers).subspan(index * kGroupDepth);
    return rest.first(std::min(kGroupDepth, rest.size()));
  }
};

class Int8 : public PathTest {
 protected:
  static std::size_t row_lines(std::size_t depth) {
    return int8_row_lines(depth, path().int8.line_depth);
  }

  static Quantised quantise(std::span<const float> row) {
    Quantised out{.integers = std::vector<std::int8_t>(round_up(row.size(), kRotationWidth))};
    for (std::size_t k = 0; k < row.size(); k += kGroupDepth) {
      const std::size_t count = std::min(kGroupDepth, row.size() - k);
      out.scales.push_back(path().int8.quantise(&row[k], count, &out.integers[k]));
    }
    return out;
  }

  static std::vector<Quantised> quantise_each(std::span<const float> rows, std::size_t depth) {
    std::vector<Quantised> out;
    for (; !rows.empty(); rows = rows.subspan(depth)) out.push_back(quantise(rows.first(depth)));
    return out;
  }

  std::vector<Quantised> random_rows(std::size_t count, std::size_t depth) {
    return quantise_each(uniform(count * depth), depth);
  }

  // Returns [rows][columns]. The depth goes in pieces of whole groups, each resuming the last.
  static std::vector<float> multiply(std::span<const Quantised> rows,
                                     std::span<const Quantised> columns, std::size_t tile_rows,
                                     std::size_t piece = 1 << 20) {
    const std::size_t depth = rows.front().integers.size();
    const std::size_t panels = columns.size() / kLanes;
    const std::vector<Line> weights = lay_out_panels(columns);
    std::vector<Line> sums = unwritten_lines(panels * rows.size() + 1);
    for (std::size_t k = 0; k < depth; k += piece) {
      const std::size_t count = std::min(piece, depth - k);
      const std::vector<Line> operand = lay_out_tiles(rows, tile_rows, k, count);
      path().int8.multiply(
          {.operand = operand.data(),
           .rows = rows.size(),
           .tile_rows = tile_rows,
           .tile_stride = row_lines(count) * tile_rows,
           .depth = count,
           .weights = reinterpret_cast<const std::byte*>(&weights[int8_panel_lines(k)]),
           .panels = panels,
           .panel_bytes = int8_panel_lines(depth) * sizeof(Line),
           .sums = sums.data(),
           .resume = k > 0});
    }
    EXPECT_EQ(sums.back().lanes[0], kUnwritten);
    return by_rows(sums, rows.size(), columns.size());
  }

  // A group's integer sum is exact. Its two scales, their product with it and the chain round.
  static void expect_integer_product(std::span<const Quantised> rows,
                                     std::span<const Quantised> columns, std::size_t tile_rows) {
    const std::vector<float> out = multiply(rows, columns, tile_rows);
    for (std::size_t i = 0; i < out.size(); ++i) {
      const Quantised& x = rows[i / columns.size()];
      const Quantised& w = columns[i % columns.size()];
      double exact = 0;
      double magnitude = 0;
      for (std::size_t group = 0; group < x.scales.size(); ++group) {
        const auto integers = x.group(group);
        const double sum =
            std::inner_product(integers.begin(), integers.end(), w.group(group).begin(), 0);
        exact += sum * x.scales[group] * w.scales[group];
        magnitude += std::abs(sum) * x.scales[group] * w.scales[group];
      }
      ASSERT_NEAR(out[i], exact, (x.scales.size() + 2.0) * kFloat32Roundoff * magnitude)
          << "depth " << x.integers.size() << "; output " << i << " of " << out.size();
    }
  }

  // How far a rotated value may move, in steps of its group's peak / 127: half a step, and a
  // thousandth for the six rounded sums of the rotation.
  static constexpr double kStepError = 0.501;

  static std::vector<double> steps_of(std::span<const double> row) {
    std::vector<double> steps(ceil_div(row.size(), kGroupDepth));
    for (std::size_t k = 0; k < row.size(); ++k) {
      steps[k / kGroupDepth] = std::max(steps[k / kGroupDepth], std::abs(row[k]) / 127);
    }
    return steps;
  }

  // One row and one panel against the product of the floats themselves, as if every rounding on
  // both sides had gone the worst way.
  static void expect_float_product(std::span<const float> x, std::span<const float> panel) {
    const std::size_t depth = x.size();
    const std::vector<float> out =
        multiply(quantise_each(x, depth), quantise_each(panel, depth), 1);
    const std::vector<double> a = rotated(x);
    const std::vector<double> a_steps = steps_of(a);
    for (std::size_t column = 0; column < kLanes; ++column) {
      const auto w = panel.subspan(column * depth, depth);
      const std::vector<double> b = rotated(w);
      const std::vector<double> b_steps = steps_of(b);
      double exact = 0;
      double bound = 0;
      for (std::size_t k = 0; k < depth; ++k) exact += double{x[k]} * w[k];
      for (std::size_t k = 0; k < a.size(); ++k) {
        const double a_error = kStepError * a_steps[k / kGroupDepth];
        const double b_error = kStepError * b_steps[k / kGroupDepth];
        bound += std::abs(a[k]) * b_error + std::abs(b[k]) * a_error + a_error * b_error;
      }
      ASSERT_NEAR(out[column], exact, bound) << "depth " << depth;
    }
  }

  static std::vector<Line> lay_out_tiles(std::span<const Quantised> rows, std::size_t tile_rows,
                                         std::size_t first, std::size_t count) {
    std::vector<Line> lines;
    for (std::size_t row = 0; row < rows.size(); row += tile_rows) {
      const auto tile = rows.subspan(row, std::min(tile_rows, rows.size() - row));
      for (std::size_t k = first; k < first + count; k += path().int8.line_depth) {
        for (std::size_t i = 0; i < tile.size() && k % kGroupDepth == 0; ++i) {
          const std::int32_t start = start_of(tile[i].group(k / kGroupDepth));
          lines.push_back(unwritten_lines(1).front());
          lines.back().lanes[0] = tile[i].scales[k / kGroupDepth];
          std::memcpy(&lines.back().lanes[1], &start, sizeof start);
        }
        for (const Quantised& x : tile) lines.push_back(line_of(&x.integers[k]));
      }
    }
    return lines;
  }

 private:
  static std::vector<Line> lay_out_panels(std::span<const Quantised> columns) {
    const std::uint8_t offset = path().int8.weight_offset;
    std::vector<Line> lines;
    for (; !columns.empty(); columns = columns.subspan(kLanes)) {
      for (std::size_t group = 0; group < columns[0].scales.size(); ++group) {
        for (std::size_t k = 0; k < columns[0].group(group).size(); k += 4) {
          auto* const bytes = reinterpret_cast<std::uint8_t*>(&lines.emplace_back());
          for (std::size_t i = 0; i < sizeof(Line); ++i) {
            bytes[i] = columns[i / 4].group(group)[k + i % 4] + offset;
          }
        }
        Line& scales = lines.emplace_back();
        for (std::size_t i = 0; i < kLanes; ++i) scales.lanes[i] = columns[i].scales[group];
      }
    }
    return lines;
  }

  static bool splits_signs() { return path().int8.line_depth < sizeof(Line); }

  static std::int32_t start_of(std::span<const std::int8_t> group) {
    std::int32_t start = 0;
    for (const std::int8_t x : group) {
      start -= splits_signs() ? std::min<int>(x, 0) : path().int8.weight_offset * x;
    }
    return start;
  }

  static Line line_of(const std::int8_t* integers) {
    const std::size_t count = path().int8.line_depth;
    std::array<std::int8_t, sizeof(Line)> bytes{};
    std::copy_n(integers, count, bytes.begin());
    for (std::size_t i = 0; i < count && splits_signs(); ++i) {
      bytes[i] = static_cast<std::int8_t>(std::abs(integers[i]));
      bytes[count + i] = static_cast<std::int8_t>(integers[i] < 0 ? -1 : 0);
    }
    return std::bit_cast<Line>(bytes);
  }
};

TEST_P(Int8, QuantisingRotatesAndRoundsEachGroupToItsOwnPeak) {
  for (const std::size_t depth : kDepths) {
    std::vector<float> row = uniform(depth + 1);
    row[0] = 50;
    row.back() = std::numeric_limits<float>::quiet_NaN();  // Past the end.
    const Quantised packed = quantise(std::span(row).first(depth));
    const std::vector<double> exact = rotated(std::span(row).first(depth));
    const std::vector<double> steps = steps_of(exact);
    for (std::size_t k = 0; k < exact.size(); ++k) {
      const double step = steps[k / kGroupDepth];
      ASSERT_NEAR(packed.integers[k] * double{packed.scales[k / kGroupDepth]}, exact[k],
                  kStepError * step)
          << k << " of " << depth;
      ASSERT_NE(packed.integers[k], -128);
    }
  }
}

TEST_P(Int8, PackingWritesEachRowOfATileAndNothingElse) {
  constexpr std::size_t kRows = 3;
  for (const std::size_t depth : kDepths) {
    const std::vector<float> x = uniform(kRows * depth);
    std::vector<Line> tile = unwritten_lines(kRows * row_lines(depth) + 1);
    for (std::size_t row = 0; row < kRows; ++row) {
      path().int8.pack_row(&x[row * depth], depth, &tile[row], kRows);
    }
    std::vector<Line> expected =
        lay_out_tiles(quantise_each(x, depth), kRows, 0, round_up(depth, kRotationWidth));
    expected.push_back(unwritten_lines(1).front());
    ASSERT_EQ(tile.size(), expected.size());
    for (std::size_t i = 0; i < tile.size(); ++i) {
      ASSERT_EQ(bits_of(tile[i].lanes), bits_of(expected[i].lanes)) << i << " at depth " << depth;
    }
  }
}

TEST_P(Int8, UnrotateUndoesTheRotation) {
  const std::vector<float> row = uniform(kRotationWidth);
  const std::vector<double> turned = rotated(row);
  std::vector<float> x(turned.begin(), turned.end());
  path().int8.unrotate(x.data());
  // Seven roundings of sums whose terms come to at most 8 in size.
  for (std::size_t k = 0; k < x.size(); ++k) ASSERT_NEAR(x[k], row[k], 7 * 8 * kFloat32Roundoff);
}

TEST_P(Int8, EveryTileShapeMatchesTheIntegerProduct) {
  // Seven panels leave a remainder for every narrower tile.
  const std::vector<Quantised> columns = random_rows(7 * kLanes, 300);
  for (std::size_t rows = 1; rows <= path().int8.blocking.tile_rows; ++rows) {
    expect_integer_product(random_rows(rows, 300), columns, rows);
  }
}

TEST_P(Int8, RaggedBlocksMatchTheIntegerProduct) {
  for (const std::size_t depth : kDepths) {
    const std::vector<Quantised> columns = random_rows(pick(1, 5) * kLanes, depth);
    const std::vector<Quantised> rows = random_rows(pick(1, 70), depth);
    expect_integer_product(rows, columns, pick(1, path().int8.blocking.tile_rows));
  }
}

TEST_P(Int8, TheLargestIntegersSumExactly) {
  const auto all = [](std::int8_t integer) {
    return Quantised{std::vector(2 * kGroupDepth, integer), {1, 1}};
  };
  for (const std::int8_t x : {-127, 127}) {
    for (const std::int8_t w : {-127, 127}) {
      EXPECT_EQ(multiply(std::vector{all(x)}, std::vector(kLanes, all(w)), 1),
                std::vector(kLanes, 2.0F * kGroupDepth * x * w));
    }
  }
}

TEST_P(Int8, ProductsAreNearThoseOfTheFloatsAtAnySize) {
  for (const std::size_t depth : kDepths) {
    for (const float size : {1e-25F, 1.0F, 1e30F}) {
      expect_float_product(uniform(depth, -size, size), uniform(kLanes * depth));
    }
  }
}

TEST_P(Int8, HugeOutliersOnEitherSideStayWithinTheBound) {
  for (const std::size_t depth : kDepths) {
    std::vector<float> x = uniform(depth);
    std::vector<float> panel = uniform(kLanes * depth);
    x[pick(0, depth - 1)] = -1e8F;
    expect_float_product(x, panel);
    for (std::size_t i = 0; i < kLanes; ++i) panel[i * depth + pick(0, depth - 1)] = 1e6F;
    expect_float_product(x, panel);
  }
}

// Rotated values are about normal, so a group's peak is about three deviations, and rounding adds
// 3 / 127 / sqrt(12) = 0.7% on each side: 1% in all. Unrotated, these outliers would make it 3%.
TEST_P(Int8, TheTypicalErrorIsOnePercentDespiteOutliers) {
  constexpr std::size_t kDepth = 576;
  std::vector<float> x = uniform(8 * kDepth);
  for (std::size_t k = 7; k < x.size(); k += kRotationWidth) x[k] = 40;
  const std::vector<float> w = uniform(4 * kLanes * kDepth);
  const std::vector<float> out = multiply(quantise_each(x, kDepth), quantise_each(w, kDepth), 1);
  double signal = 0;
  double noise = 0;
  for (std::size_t i = 0; i < out.size(); ++i) {
    const float* const row = &x[i / (4 * kLanes) * kDepth];
    const double exact = std::inner_product(row, row + kDepth, &w[i % (4 * kLanes) * kDepth], 0.0);
    signal += exact * exact;
    noise += (out[i] - exact) * (out[i] - exact);
  }
  EXPECT_LT(std::sqrt(noise / signal), 0.01);
}

TEST_P(Int8, ZerosAndValuesTooSmallToScaleGiveZero) {
  constexpr std::size_t kDepth = 300;
  for (const float size : {0.0F, 1e-44F, 1e-37F}) {
    const std::vector small(kLanes, quantise(uniform(kDepth, -size, size)));
    const std::vector<Quantised> ordinary = random_rows(kLanes, kDepth);
    EXPECT_EQ(multiply(small, ordinary, 2), std::vector<float>(kLanes * kLanes)) << size;
    EXPECT_EQ(multiply(ordinary, small, 2), std::vector<float>(kLanes * kLanes)) << size;
  }
}

TEST_P(Int8, ANonFiniteInputAnywhereSpoilsOnlyItsOwnRow) {
  using Limits = std::numeric_limits<float>;
  constexpr std::size_t kDepth = 330;
  const std::vector<Quantised> columns = random_rows(kLanes, kDepth);
  std::vector<Quantised> rows = random_rows(3, kDepth);
  for (const float fault : {Limits::quiet_NaN(), Limits::infinity(), -Limits::infinity()}) {
    for (const std::size_t at : {0, 21, 63, 64, 255, 256, 329}) {
      std::vector<float> x = uniform(kDepth);
      x[at] = fault;
      rows[1] = quantise(x);
      const std::vector<float> out = multiply(rows, columns, path().int8.blocking.tile_rows);
      for (std::size_t i = 0; i < out.size(); ++i) {
        ASSERT_EQ(std::isnan(out[i]), i / kLanes == 1) << fault << " at " << at;
      }
    }
  }
}

TEST_P(Int8, BitsDependOnNeitherTheTileNorTheSplitAtGroups) {
  constexpr std::size_t kDepth = 2 * kGroupDepth + 70;
  const std::vector<Quantised> columns = random_rows(7 * kLanes, kDepth);
  const std::vector<Quantised> rows = random_rows(37, kDepth);
  const std::vector<float> one_by_one = multiply(rows, columns, 1);
  for (std::size_t tile_rows = 1; tile_rows <= path().int8.blocking.tile_rows; ++tile_rows) {
    for (const std::size_t groups : {1, 2, 3}) {
      ASSERT_EQ(bits_of(multiply(rows, columns, tile_rows, groups * kGroupDepth)),
                bits_of(one_by_one))
          << "tiles of " << tile_rows << ", pieces of " << groups << " groups";
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Kernels, Int8, PathTest::every_path(), PathTest::path_name);

}  // namespace
}  // namespace kvfork::kernels
