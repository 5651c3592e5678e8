// What the backend's handles stand for.
#pragma once

#include <cstddef>
#include <span>

#include "backend/cuda/kernels/views.h"
#include "backend/cuda/stream.h"
#include "backend/formats.h"
#include "backend/operands.h"
#include "kvfork/types.h"

namespace kvfork::cuda {

// A row for each output, padded with zeros to a multiple of kDepthStep.
class CardMatrix final : public Matrix {
 public:
  // Both wait for the stream.
  CardMatrix(const MatrixSource& source, WeightFormat format, Stream& stream);
  CardMatrix(const CardMatrix& whole, std::span<const Token> outputs, Stream& stream);

  const Operand& weights() const { return weights_; }
  const float* bias() const { return bias_.as<float>(); }
  Output output() const { return output_; }
  float scale() const { return scale_; }
  float limit() const { return limit_; }
  float lookup_scale() const { return lookup_scale_; }
  std::size_t inputs() const { return inputs_; }
  std::size_t outputs() const { return is_interleaved() ? weights_.rows / 2 : weights_.rows; }
  std::size_t bytes() const { return memory_.size() + bias_.size(); }

 private:
  bool is_interleaved() const { return is_gated(output_); }
  void allocate(Element element, std::size_t rows);
  void place_part(const TensorSource& part, bool transposed, std::size_t earlier, Stream& stream);

  std::size_t inputs_;
  Output output_;
  float scale_;
  float limit_;
  float lookup_scale_ = 1;
  Operand weights_;
  Allocation memory_;
  Allocation bias_;
};

class CardNorm final : public Norm {
 public:
  // Waits for the stream.
  CardNorm(std::span<const float> weight, std::span<const float> bias, float epsilon,
           Stream& stream);

  // `norm` is a CardNorm, or null.
  static NormView view(const Norm* norm);
  std::size_t width() const { return weight_.size() / sizeof(float); }

 private:
  Allocation weight_;
  Allocation bias_;
  float epsilon_;
};

class CardRows final : public Activations {
 public:
  // Keeps the contents only if the shape stays.
  FloatRows reshape(Stream& stream, std::size_t rows, std::size_t width) {
    view_ = {buffer_.reserve<float>(stream, rows * width), rows, width};
    return view_;
  }
  FloatRows view() const { return view_; }

 private:
  Buffer buffer_;
  FloatRows view_;
};

}  // namespace kvfork::cuda
