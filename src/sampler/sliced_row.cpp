#include "sampler/sliced_row.h"

#include "base/arithmetic.h"

namespace kvfork {
namespace {

std::size_t index_of(std::span<const float> values, float value) {
  return static_cast<std::size_t>(std::ranges::find(values, value) - values.begin());
}

}  // namespace

void SlicedRow::assign(const kernels::Kernels& kernels, std::span<const float> scores) {
  scores_ = scores;
  slice_peaks_.resize(ceil_div(scores.size(), kSliceWidth));
  for (std::size_t i = 0; i < slices(); ++i) {
    slice_peaks_[i] = kernels.max(slice(i).data(), slice(i).size());
  }
  peak_ = kernels.max(slice_peaks_.data(), slices());
}

Token SlicedRow::best() const {
  const std::size_t index = index_of(slice_peaks_, peak_);
  return first_token(index) + static_cast<Token>(index_of(slice(index), peak_));
}

}  // namespace kvfork
