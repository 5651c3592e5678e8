#pragma once

#include <cstddef>
#include <span>

#include "backend/batch.h"
#include "backend/cuda/pages.h"
#include "backend/cuda/product.h"

namespace kvfork::cuda {

// Projects hidden states onto the vocabulary and reduces the logits on the card, a group of rows at
// a time. Only the answers cross to the host.
class Head {
 public:
  // A group's logits take about `scratch_bytes`.
  Head(Stream& stream, Product& product, std::size_t scratch_bytes)
      : stream_(&stream), product_(&product), scratch_bytes_(scratch_bytes) {}

  // The stream's next wait fills `results`. Both spans must live until then.
  void run(const CardMatrix& matrix, std::span<const HeadRow> rows, const Pages& pages,
           FloatRows batch_hidden, std::span<Reduced> results);

 private:
  FloatRows gather(std::span<const HeadRow> rows, std::size_t width, const Pages& pages,
                   FloatRows batch_hidden);
  void reduce(std::span<const HeadRow> rows, std::span<Reduced> results);

  Stream* stream_;
  Product* product_;
  std::size_t scratch_bytes_;
  CardRows hidden_;
  CardRows logits_;
  CardRows scores_;
};

}  // namespace kvfork::cuda
