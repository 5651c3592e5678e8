#pragma once

#include <cstddef>

#include "backend/cuda/stream.h"
#include "backend/cuda/weights.h"

namespace kvfork::cuda {

// out = matrix(norm(in)), with `in` rounded to `element` on the way.
class Product {
 public:
  Product(Stream& stream, Element element, std::size_t multiprocessors)
      : stream_(&stream), element_(element), multiprocessors_(multiprocessors) {}

  void run(FloatRows in, const Norm* norm, const CardMatrix& matrix, CardRows& out);

 private:
  Stream* stream_;
  Element element_;
  std::size_t multiprocessors_;
  Buffer input_;
};

}  // namespace kvfork::cuda
