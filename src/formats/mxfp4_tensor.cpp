#include "formats/mxfp4_tensor.h"

#include <cstdint>
#include <utility>
#include <vector>

#include "tensor/quantised.h"

namespace kvfork {
namespace {

constexpr std::size_t kCodeBytes = kGroupWeights / 2;

class Mxfp4Tensor final : public TensorSource {
 public:
  Mxfp4Tensor(std::string name, std::shared_ptr<const FileTensor> blocks,
              std::shared_ptr<const FileTensor> scales)
      : name_(std::move(name)),
        shape_(scales->shape()),
        blocks_(std::move(blocks)),
        scales_(std::move(scales)) {
    shape_.back() *= kGroupWeights;
  }

  const std::string& name() const override { return name_; }
  Element element() const override { return Element::kMXFP4; }
  const std::vector<std::size_t>& shape() const override { return shape_; }

  void read_rows(std::size_t first, std::size_t count, void* out) const override {
    const std::size_t groups = scales_->columns();
    std::vector<std::uint8_t> codes(count * groups * kCodeBytes);
    std::vector<std::uint8_t> exponents(count * groups);
    blocks_->read_runs(first, count, groups * kCodeBytes, codes.data());
    scales_->read_runs(first, count, groups, exponents.data());
    auto* block = static_cast<std::uint8_t*>(out);
    for (std::size_t group = 0; group < exponents.size(); ++group, block += 1 + kCodeBytes) {
      block[0] = exponents[group];
      // Here a byte has two neighbours. In GGUF's block, they lie half a group apart.
      const std::uint8_t* const low = &codes[group * kCodeBytes];
      const std::uint8_t* const high = low + kCodeBytes / 2;
      for (std::size_t i = 0; i < kCodeBytes / 2; ++i) {
        block[1 + 2 * i] = (low[i] & 0x0F) | high[i] << 4;
        block[2 + 2 * i] = low[i] >> 4 | (high[i] & 0xF0);
      }
    }
  }

 private:
  std::string name_;
  std::vector<std::size_t> shape_;
  std::shared_ptr<const FileTensor> blocks_;
  std::shared_ptr<const FileTensor> scales_;
};

}  // namespace

std::shared_ptr<const TensorSource> join_mxfp4(std::string name,
                                               std::shared_ptr<const FileTensor> blocks,
                                               std::shared_ptr<const FileTensor> scales) {
  std::vector<std::size_t> shape = scales->shape();
  shape.push_back(kCodeBytes);
  if (blocks->dtype() != "U8" || scales->dtype() != "U8" || blocks->shape() != shape ||
      shape.size() < 3) {
    return nullptr;
  }
  return std::make_shared<Mxfp4Tensor>(std::move(name), std::move(blocks), std::move(scales));
}

}  // namespace kvfork
