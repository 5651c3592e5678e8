#include "backend/cuda/product.h"

#include "backend/cuda/kernels/product.h"
#include "backend/cuda/kernels/rows.h"

namespace kvfork::cuda {

void Product::run(FloatRows in, const Norm* norm, const CardMatrix& matrix, CardRows& out) {
  Operand input = {.element = element_, .rows = in.rows, .depth = matrix.weights().depth};
  input.data = input_.reserve<std::byte>(*stream_, input.rows * input.row_bytes());
  queue(MakeOperand{in, CardNorm::view(norm), input}, stream_->queue());

  const Multiply product = {.input = input,
                            .weights = matrix.weights(),
                            .bias = matrix.bias(),
                            .output = matrix.output(),
                            .scale = matrix.scale(),
                            .limit = matrix.limit(),
                            .out = out.reshape(*stream_, in.rows, matrix.outputs())};
  queue(product, multiprocessors_, stream_->queue());
}

}  // namespace kvfork::cuda
