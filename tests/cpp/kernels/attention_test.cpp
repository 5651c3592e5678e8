#include <cmath>
#include <limits>

#include "base/text.h"
#include "kernels/fixtures.h"

namespace kvfork::kernels {
namespace {

constexpr std::size_t kPages = 2 * kSegmentPages + 3;
constexpr std::size_t kPositions = kPages * kPageTokens;
// Other layers' and heads' slices come first in a page.
constexpr std::size_t kSliceOffset = 192;
constexpr PageId kUnmappedPage = std::numeric_limits<PageId>::max();

// One query head, and the context that it looks back on.
struct Head {
  std::vector<float> query;
  std::vector<float> keys;    // [position][head_dim]
  std::vector<float> values;  // [position][head_dim]
  std::size_t begin = 0;
  std::size_t end = 0;
  std::vector<PageId> pages;
  std::vector<std::byte> scratch;  // Bare slices, for the positions past `pages`.
};

struct State {
  State(std::size_t rows, std::size_t head_dim)
      : lines(unwritten_lines(2 + ceil_div(head_dim, kLanes) * rows)) {}

  AttentionState view() { return {.weighted = &lines[2], .peak = lines.data(), .mass = &lines[1]}; }

  std::vector<Line> lines;
};

struct Result {
  std::vector<float> weighted;
  float peak = 0;
  float mass = 0;

  std::vector<std::uint32_t> bits() const {
    std::vector<float> all = weighted;
    all.insert(all.end(), {peak, mass});
    return bits_of(all);
  }
};

class Attention : public PathTest {
 protected:
  template <typename Check>
  void for_each_shape(Check check) {
    for (const Element precision : {Element::kFloat32, Element::kBFloat16}) {
      for (const std::size_t head_dim : {8, 24, 64, 128, 256}) {
        SCOPED_TRACE(concat(name_of(precision), ", head_dim ", head_dim));
        precision_ = precision;
        head_dim_ = head_dim;
        check();
        pages_.clear();
      }
    }
  }

  float scale() const { return 1 / std::sqrt(static_cast<float>(head_dim_)); }

  // Scores have a standard deviation of about 3, so that a few positions stand out.
  std::vector<float> random_query() { return uniform(head_dim_, -9, 9); }

  // A head that sees [begin, end). It branches from `parent`, if any, at the page `own_page`.
  Head make_head(std::size_t begin, std::size_t end, const Head* parent = nullptr,
                 std::size_t own_page = 0) {
    Head head = parent != nullptr ? *parent : Head{};
    head.query = random_query();
    head.begin = begin;
    head.end = end;
    head.pages.resize(own_page);
    for (std::vector<float>* numbers : {&head.keys, &head.values}) {
      numbers->resize(own_page * kPageTokens * head_dim_);
      for (const float x : uniform(round_up(end, kPageTokens) * head_dim_ - numbers->size())) {
        numbers->push_back(rounded(x, precision_));
      }
    }
    while (head.pages.size() * kPageTokens < end) head.pages.push_back(pack(head));
    return head;
  }

  // A full tile whose rows share a trunk for longer or shorter; some have a window.
  std::vector<Head> make_forest() {
    const Head trunk = make_head(0, kPositions);
    std::vector<Head> heads;
    while (heads.size() < in(precision_).attention_rows) {
      const std::size_t end = pick(1, kPositions);
      const std::size_t pages = ceil_div(end, kPageTokens);
      heads.push_back(make_head(pick(0, 1) * pick(0, end - 1), end, &trunk,
                                pages - pick(0, std::min<std::size_t>(pages, 2))));
    }
    return heads;
  }

  // The same head on pages of its own, with huge numbers in every slot that it must not see, and no
  // page at all where it sees nothing.
  Head isolated(Head head) {
    for (std::size_t i = 0; i < head.keys.size(); ++i) {
      if (i / head_dim_ < head.begin || i / head_dim_ >= head.end) {
        head.keys[i] *= 3e38F;
        head.values[i] *= 3e38F;
      }
    }
    head.pages.assign(head.begin / kPageTokens, kUnmappedPage);
    while (head.pages.size() * kPageTokens < head.end) head.pages.push_back(pack(head));
    return head;
  }

  // The same head with its last `count` pages, or all if it has fewer, in scratch memory.
  Head ending_in_scratch(Head head, std::size_t count) const {
    for (; count > 0 && !head.pages.empty(); --count) {
      const std::byte* slice = slice_in(head.pages.back());
      head.scratch.insert(head.scratch.begin(), slice, slice + slice_bytes(precision_, head_dim_));
      head.pages.pop_back();
    }
    return head;
  }

  // Attends to each segment in turn, and merges them into the first.
  std::vector<Result> attend(std::span<const Head> heads) const {
    const FloatKernels& kernels = in(precision_);
    const std::size_t rows = heads.size();
    std::vector<Line> queries = unwritten_lines(operand_lines(kernels, head_dim_) * rows);
    for (std::size_t row = 0; row < rows; ++row) {
      kernels.pack_row(heads[row].query.data(), head_dim_, &queries[row], rows);
    }
    State total(rows, head_dim_);
    for (std::size_t start = 0; start < kPositions; start += kSegmentTokens) {
      std::vector<SegmentView> views;
      for (const Head& head : heads) views.push_back(view_of(head, start));
      State next(rows, head_dim_);
      kernels.attend({.queries = queries.data(),
                      .rows = rows,
                      .head_dim = head_dim_,
                      .scale = scale(),
                      .views = views.data(),
                      .slice = slice_in(0),
                      .page_bytes = page_bytes()},
                     (start == 0 ? total : next).view());
      if (start > 0) path().merge(total.view(), next.view(), rows, head_dim_);
    }

    const AttentionState state = total.view();
    std::vector<Result> results(rows);
    for (std::size_t row = 0; row < rows; ++row) {
      for (std::size_t dim = 0; dim < head_dim_; ++dim) {
        results[row].weighted.push_back(
            state.weighted[dim / kLanes * rows + row].lanes[dim % kLanes]);
      }
      results[row].peak = state.peak->lanes[row];
      results[row].mass = state.mass->lanes[row];
    }
    return results;
  }

  void expect_attention(const Head& head, const Result& result) const {
    std::vector<double> scores;
    double score_error = 0;  // Of a chain of head_dim terms, the scaling and the subtraction.
    for (std::size_t at = head.begin; at < head.end; ++at) {
      double score = 0;
      double magnitude = 0;
      for (std::size_t dim = 0; dim < head_dim_; ++dim) {
        const double query = rounded(head.query[dim], precision_);
        score += query * head.keys[at * head_dim_ + dim] * scale();
        magnitude += std::abs(query * head.keys[at * head_dim_ + dim] * scale());
      }
      scores.push_back(score);
      score_error = std::max(score_error, (head_dim_ + 4.0) * kFloat32Roundoff * magnitude);
    }
    const double peak = std::ranges::max(scores);
    ASSERT_NEAR(result.peak, peak, score_error);

    // Relative, of any sum of weights: two scores, two exponentials and the chain over positions.
    const double error = 2 * score_error + (16.0 + scores.size()) * kFloat32Roundoff;
    double mass = 0;
    for (double& score : scores) mass += score = std::exp(score - peak);
    ASSERT_NEAR(result.mass, mass, error * mass);

    // The weights are the second product's input, so bfloat16 rounds them too.
    const double rounding = precision_ == Element::kBFloat16 ? kBFloat16Roundoff : 0;
    for (std::size_t dim = 0; dim < head_dim_; ++dim) {
      double sum = 0;
      double magnitude = 0;
      for (std::size_t at = head.begin; at < head.end; ++at) {
        sum += scores[at - head.begin] * head.values[at * head_dim_ + dim];
        magnitude += scores[at - head.begin] * std::abs(head.values[at * head_dim_ + dim]);
      }
      ASSERT_NEAR(result.weighted[dim], sum, (error + rounding) * magnitude)
          << "dimension " << dim << " over [" << head.begin << ", " << head.end << ")";
    }
  }

  // Stores a page's tokens, unrounded and out of order, over those of another page.
  void expect_stored_by_the_book() {
    Head head{.keys = uniform(kPageTokens * head_dim_), .values = uniform(kPageTokens * head_dim_)};
    head.keys[0] = head.values[1] = 0x1.01p0F;  // Ties go to the even neighbour.
    head.keys[1] = head.values[0] = -0x1.03p0F;
    const std::size_t bytes = slice_bytes(precision_, head_dim_);
    std::vector<Line> slice = unwritten_lines(bytes / sizeof(Line) + 1);
    std::memcpy(slice.data(), slice_in(make_head(0, kPageTokens).pages[0]), bytes);
    for (std::size_t i = 0; i < kPageTokens; ++i) {
      const std::size_t slot = i * 13 % kPageTokens;
      in(precision_)
          .store(&head.keys[slot * head_dim_], &head.values[slot * head_dim_], head_dim_,
                 reinterpret_cast<std::byte*>(slice.data()), slot);
    }
    const auto stored = std::as_bytes(std::span(slice)).first(bytes);
    EXPECT_TRUE(std::ranges::equal(stored, std::span(slice_in(pack(head)), bytes)));
    EXPECT_EQ(slice.back().lanes[0], kUnwritten);
  }

 private:
  std::size_t page_bytes() const { return kSliceOffset + slice_bytes(precision_, head_dim_); }
  const std::byte* slice_in(PageId page) const {
    return &pages_[page * page_bytes() + kSliceOffset];
  }

  // Packs the head's next page.
  PageId pack(const Head& head) {
    const std::size_t start = pages_.size();
    pages_.resize(start + page_bytes());
    std::byte* keys = &pages_[start + kSliceOffset];
    std::byte* values = keys + slice_key_bytes(precision_, head_dim_);
    for (std::size_t slot = 0; slot < kPageTokens; ++slot) {
      for (std::size_t dim = 0; dim < head_dim_; ++dim) {
        const std::size_t i = (head.pages.size() * kPageTokens + slot) * head_dim_ + dim;
        store(head.keys[i], precision_, keys, panel_index(precision_, head_dim_, dim, slot));
        store(head.values[i], precision_, values, panel_index(precision_, kPageTokens, slot, dim));
      }
    }
    return static_cast<PageId>(start / page_bytes());
  }

  SegmentView view_of(const Head& head, std::size_t start) const {
    if (head.end <= start) return {};
    const auto within = [&](std::size_t at) {
      return static_cast<std::uint32_t>(std::clamp(at, start, start + kSegmentTokens) - start);
    };
    const std::size_t paged = std::min(start / kPageTokens, head.pages.size());
    SegmentView view{.pages = head.pages.data() + paged,
                     .page_count = head.pages.size() - paged,
                     .begin = within(head.begin),
                     .end = within(head.end)};
    if (!head.scratch.empty()) {
      const std::size_t passed = start / kPageTokens - paged;
      view.own_page = view.page_count;
      view.own_slices = &head.scratch[passed * slice_bytes(precision_, head_dim_)];
    }
    return view;
  }

  Element precision_ = Element::kFloat32;
  std::size_t head_dim_ = 0;
  std::vector<std::byte> pages_;
};

TEST_P(Attention, SharedAndPrivatePagesMatchTheReference) {
  for_each_shape([&] {
    const std::vector<Head> heads = make_forest();
    const std::vector<Result> results = attend(heads);
    for (std::size_t row = 0; row < heads.size(); ++row) expect_attention(heads[row], results[row]);
  });
}

TEST_P(Attention, WindowsAtTheEdgesOfPagesAndSegmentsMatchTheReference) {
  constexpr std::size_t kEdges[] = {
      0, 1, kPageTokens - 1, kPageTokens, kSegmentTokens, kSegmentTokens + 1, kPositions};
  for_each_shape([&] {
    Head head = make_head(0, kPositions);
    for (std::size_t first = 0; first < std::size(kEdges); ++first) {
      for (std::size_t last = first + 1; last < std::size(kEdges); ++last) {
        head.begin = kEdges[first];
        head.end = kEdges[last];
        expect_attention(head, attend({&head, 1}).front());
      }
    }
  });
}

TEST_P(Attention, BitsDependOnNeitherTheTileNorMaskedSlots) {
  for_each_shape([&] {
    const std::vector<Head> heads = make_forest();
    std::vector<Result> alone;
    for (const Head& head : heads) {
      const Head copy = isolated(head);
      alone.push_back(attend({&copy, 1}).front());
    }
    for (std::size_t rows = 1; rows <= heads.size(); ++rows) {
      const std::vector<Result> together = attend(std::span(heads).last(rows));
      for (std::size_t row = 0; row < rows; ++row) {
        ASSERT_EQ(together[row].bits(), alone[heads.size() - rows + row].bits()) << rows << " rows";
      }
    }
  });
}

TEST_P(Attention, SlicesInScratchGiveTheBitsOfPages) {
  for_each_shape([&] {
    std::vector<Head> heads = make_forest();
    const std::vector<Result> paged = attend(heads);
    for (std::size_t row = 0; row < heads.size(); ++row) {
      heads[row] = ending_in_scratch(heads[row], (row + 2) % 4);
    }
    const std::vector<Result> mixed = attend(heads);
    for (std::size_t row = 0; row < heads.size(); ++row) {
      ASSERT_EQ(mixed[row].bits(), paged[row].bits()) << "row " << row;
    }
  });
}

TEST_P(Attention, ScoresFarPastTheRangeOfExpMatchTheReference) {
  for_each_shape([&] {
    Head head = make_head(0, kPositions);
    for (float& x : head.query) x *= 64;
    const Result result = attend({&head, 1}).front();
    EXPECT_GT(result.peak, 200);
    expect_attention(head, result);
  });
}

TEST_P(Attention, ARowThatSeesNothingStaysEmpty) {
  for_each_shape([&] {
    const Head heads[] = {make_head(40, 40), make_head(0, 70)};
    const std::vector<Result> results = attend(heads);
    const Result empty{.weighted = std::vector<float>(heads[0].query.size()),
                       .peak = -std::numeric_limits<float>::infinity()};
    EXPECT_EQ(results[0].bits(), empty.bits());
    expect_attention(heads[1], results[1]);
  });
}

TEST_P(Attention, NotANumberSpoilsOnlyItsOwnRow) {
  for_each_shape([&] {
    // The first row's window starts in the second segment, so its fault must survive a merge.
    std::vector<Head> heads(2, make_head(0, kSegmentTokens + 9));
    heads[0].begin = kSegmentTokens;
    heads[0].query[0] = std::numeric_limits<float>::quiet_NaN();
    const std::vector<Result> results = attend(heads);
    EXPECT_TRUE(std::isnan(results[0].weighted[0] / results[0].mass));
    expect_attention(heads[1], results[1]);
  });
}

TEST_P(Attention, StoreRoundsEachTokenIntoItsOwnSlot) {
  for_each_shape([&] { expect_stored_by_the_book(); });
}

TEST_P(Attention, ConcludeDividesOneRowByItsMassAndSettlesZeros) {
  constexpr std::size_t kRows = 3;
  for (const std::size_t head_dim : {2, 8, 22, 64, 256}) {
    State state(kRows, head_dim);
    for (Line& line : state.lines) std::ranges::copy(uniform(kLanes, 1, 9), line.lanes);
    const AttentionState total = state.view();
    for (std::size_t row = 0; row < kRows; ++row) {
      total.weighted[row].lanes[0] = -0.0F;
      std::vector<float> out(head_dim + 1, kUnwritten);
      path().conclude(total, kRows, row, head_dim, out.data());
      ASSERT_EQ(out.back(), kUnwritten);
      ASSERT_EQ(bits_of(out).front(), 0U);
      for (std::size_t dim = 1; dim < head_dim; ++dim) {
        const double sum = total.weighted[dim / kLanes * kRows + row].lanes[dim % kLanes];
        const double exact = sum / total.mass->lanes[row];
        // A reciprocal, and a product.
        ASSERT_NEAR(out[dim], exact, 2 * kFloat32Roundoff * exact);
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Kernels, Attention, PathTest::every_path(), PathTest::path_name);

}  // namespace
}  // namespace kvfork::kernels
