// Prefetching changes no result, so its requests are recorded instead.
#include "kernels/generic/lookahead.h"

#include <gtest/gtest.h>

#include <utility>
#include <vector>

#include "base/text.h"

namespace kvfork::kernels {
namespace {

struct Recorder {
  static inline std::vector<const std::byte*> requests;
  static void prefetch(const std::byte* at) { requests.push_back(at); }
};

constexpr std::size_t kHeadDim = 64;
constexpr std::size_t kSliceBytes = slice_bytes(Element::kBFloat16, kHeadDim);

// Goes through the keys and then the values of `pages` slices, as attention's tiles do.
template <std::size_t kPanels>
void read_slices(SliceLookahead<Recorder>& lookahead, std::size_t pages) {
  for (const auto& [panels, depth] :
       {std::pair{kPageTokens / kLanes, kHeadDim}, std::pair{kHeadDim / kLanes, kPageTokens}}) {
    for (std::size_t piece = 0; piece < pages * panels / kPanels; ++piece) {
      auto prefetch = lookahead.start<kPanels>({.steps = depth / 2});
      for (std::size_t step = 0; step < depth / 2; ++step) prefetch();
    }
  }
}

template <std::size_t kPanels>
void expect_slices_requested(std::size_t pages, std::size_t turns) {
  SCOPED_TRACE(concat(pages, " pages, ", turns, " turns, ", kPanels, " panels"));
  // A gap as long as a slice follows each one.
  const std::vector<std::byte> memory(2 * pages * kSliceBytes);
  std::vector<const std::byte*> slices(pages);
  for (std::size_t i = 0; i < pages; ++i) slices[i] = &memory[2 * i * kSliceBytes];

  Recorder::requests.clear();
  for (std::size_t turn = 0; turn < turns; ++turn) {
    SliceLookahead<Recorder> lookahead{};
    lookahead.aim(slices.data(), pages, kSliceBytes, turn, turns);
    read_slices<kPanels>(lookahead, pages);
  }

  std::vector<bool> is_requested(memory.size() / sizeof(Line));
  for (const std::byte* request : Recorder::requests) {
    ASSERT_TRUE(request >= memory.data() && request < memory.data() + memory.size());
    is_requested[(request - memory.data()) / sizeof(Line)] = true;
  }
  // A tile with a share may run past the end of a slice, and so miss one piece of the next.
  constexpr std::size_t kSliceLines = kSliceBytes / sizeof(Line);
  const std::size_t may_miss = turns == 1 ? 0 : ceil_div(kHeadDim / 2 * kPanels / 4, turns);
  for (std::size_t line = 0; line < is_requested.size(); ++line) {
    const bool is_gap = line / kSliceLines % 2 == 1;
    if (is_gap ? turns == 1 : line % kSliceLines >= may_miss) {
      ASSERT_EQ(is_requested[line], !is_gap) << "line " << line;
    }
  }
}

TEST(SliceLookahead, TheTilesTogetherRequestTheWholeOfEachSlice) {
  for (std::size_t pages = 1; pages <= kSegmentPages; ++pages) {
    for (const std::size_t turns : {1, 2, 3, 11, 24, 63, 100}) {
      expect_slices_requested<1>(pages, turns);
      expect_slices_requested<2>(pages, turns);
    }
  }
}

}  // namespace
}  // namespace kvfork::kernels
