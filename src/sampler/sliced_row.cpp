#include "sampler/sliced_row.h"

namespace kvfork {
namespace {

std::size_t index_of(std::span<const float> values, float value) {
  return static_cast<std::size_t>(std::ranges::find(values, value) - values.begin());
}

}  // namespace

void SlicedRow::assign(const kernels::Kernels& kernels, std::span<const float> scores,
                       ThreadPool* helpers) {
  scores_ = scores;
  helpers_ = helpers;
  map([&](std::size_t i) { return kernels.max(slice(i).data(), slice(i).size()); }, slice_peaks_);
  peak_ = kernels.max(slice_peaks_.data(), slices());
}

Token SlicedRow::best() const {
  const std::size_t index = index_of(slice_peaks_, peak_);
  return first_token(index) + static_cast<Token>(index_of(slice(index), peak_));
}

}  // namespace kvfork
