#include "adapters/low_rank_update.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

#include "base/arithmetic.h"

namespace kvfork {
namespace {

// weight + left * right * scale
class MergedTensor final : public TensorSource {
 public:
  MergedTensor(std::shared_ptr<const TensorSource> weight, const LowRankUpdate& update,
               bool transposed)
      : weight_(std::move(weight)),
        rank_(update.rank),
        scale_(update.scale),
        left_(rows() * rank_),
        right_(ceil_div(columns(), kBlockColumns) * rank_) {
    const std::vector<float>& a = update.down;
    const std::vector<float>& b = update.up;
    const std::size_t height = rows();
    const std::size_t width = columns();
    for (std::size_t k = 0; k < rank_; ++k) {
      for (std::size_t row = 0; row < height; ++row) {
        left_[row * rank_ + k] = transposed ? a[k * height + row] : b[row * rank_ + k];
      }
      for (std::size_t column = 0; column < width; ++column) {
        right_[column / kBlockColumns * rank_ + k][column % kBlockColumns] =
            transposed ? b[column * rank_ + k] : a[k * width + column];
      }
    }
  }

  const std::string& name() const override { return weight_->name(); }
  Element element() const override { return Element::kFloat32; }
  const std::vector<std::size_t>& shape() const override { return weight_->shape(); }

  void read_rows(std::size_t first, std::size_t count, void* out) const override {
    const std::size_t width = columns();
    std::vector<std::byte> stored(std::min(count, kPassRows) * weight_->row_bytes());
    for (std::size_t done = 0; done < count; done += kPassRows) {
      const std::size_t height = std::min(kPassRows, count - done);
      float* merged = static_cast<float*>(out) + done * width;
      weight_->read_rows(first + done, height, stored.data());
      convert(stored.data(), weight_->element(), merged, Element::kFloat32, height * width);
      for (std::size_t column = 0; column < width; column += kBlockColumns) {
        for (std::size_t row = 0; row < height; ++row) {
          add_update(first + done + row, column,
                     {merged + row * width + column, std::min(kBlockColumns, width - column)});
        }
      }
    }
  }

 private:
  // A block's sums fit the registers of any processor, and serve a pass of rows from its cache.
  static constexpr std::size_t kBlockColumns = 32;
  static constexpr std::size_t kPassRows = 8;
  using Block = std::array<float, kBlockColumns>;

  void add_update(std::size_t row, std::size_t column, std::span<float> out) const {
    const float* left = &left_[row * rank_];
    const Block* right = &right_[column / kBlockColumns * rank_];
    // Given plain floats, the compiler keeps the sums in memory.
    using Quad = float __attribute__((vector_size(16)));
    Quad sums[kBlockColumns / 4] = {};
    for (std::size_t k = 0; k < rank_; ++k) {
#pragma GCC unroll 8
      for (std::size_t i = 0; i < kBlockColumns / 4; ++i) {
        Quad quad;
        std::memcpy(&quad, &right[k][4 * i], sizeof quad);
        sums[i] += left[k] * quad;
      }
    }
    const auto update = std::bit_cast<Block>(sums);
    for (std::size_t i = 0; i < out.size(); ++i) out[i] += update[i] * scale_;
  }

  std::shared_ptr<const TensorSource> weight_;
  std::size_t rank_;
  float scale_;
  std::vector<float> left_;   // [rows][rank]
  std::vector<Block> right_;  // [columns / kBlockColumns][rank], padded with zeros
};

}  // namespace

std::shared_ptr<const TensorSource> with_low_rank_update(std::shared_ptr<const TensorSource> weight,
                                                         const LowRankUpdate& update,
                                                         bool transposed) {
  return std::make_shared<MergedTensor>(std::move(weight), update, transposed);
}

LowRankUpdate StackedUpdate::slice(std::size_t expert, std::size_t first_output,
                                   std::size_t count) const {
  const std::size_t size = all.down.size() / experts;
  const auto down = std::span(all.down).subspan(expert * size, size);
  LowRankUpdate own = {
      all.rank, all.scale, {down.begin(), down.end()}, std::vector<float>(count * all.rank)};
  for (std::size_t i = 0; i < own.up.size(); ++i) {
    own.up[i] = all.up[(first_output * all.rank + i) * experts + expert];
  }
  return own;
}

}  // namespace kvfork
