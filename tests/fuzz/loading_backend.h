#pragma once

#include <cmath>
#include <cstdlib>

#include "backend/backend.h"
#include "harness.h"
#include "tensor/row_reader.h"

namespace kvfork::fuzz {

// Checks what a model hands over while it loads, and keeps nothing.
class LoadingBackend final : public Backend {
 public:
  std::unique_ptr<const Matrix> pack(const MatrixSource& source) override {
    std::size_t outputs = 0;
    for (const auto& part : source.parts) {
      RowReader(*part, Element::kFloat32).read(part->rows() - 1, 1);
      outputs += source.transposed ? part->columns() : part->rows();
    }
    require(source.bias.empty() || source.bias.size() == outputs, "each output has one bias");
    return std::make_unique<Matrix>();
  }

  std::unique_ptr<const Norm> make_norm(std::vector<float> /*weight*/, std::vector<float> /*bias*/,
                                        float epsilon) override {
    require(std::isfinite(epsilon) && epsilon >= 0, "a norm's epsilon has a square root");
    return std::make_unique<Norm>();
  }

  // Loading calls none of the rest.
  std::string device() const override { std::abort(); }
  std::string isa() const override { std::abort(); }
  std::uint32_t numerics() const override { std::abort(); }
  std::size_t threads() const override { std::abort(); }
  StepShape step_shape() const override { std::abort(); }
  const Formats& formats() const override { std::abort(); }
  bool supports(Feature) const override { std::abort(); }
  std::unique_ptr<const Matrix> select(const Matrix&, std::span<const Token>) override {
    std::abort();
  }
  std::unique_ptr<Activations> make_activations() override { std::abort(); }
  std::size_t weight_bytes() const override { std::abort(); }
  std::size_t free_bytes() const override { std::abort(); }
  std::size_t page_bytes(const StateShape&) const override { std::abort(); }
  void open_pages(const StateShape&, std::size_t) override { std::abort(); }
  void discard_pages(std::span<const PageId>) override { std::abort(); }
  void copy_page(PageCopy) override { std::abort(); }
  void import_states(const TokenStates&, PageId, std::size_t) override { std::abort(); }
  void export_states(PageId, std::size_t, std::size_t, TokenStates&, std::size_t) const override {
    std::abort();
  }
  void begin(const Batch&) override { std::abort(); }
  void embed(const Matrix&, const Matrix*, Activations&) override { std::abort(); }
  void project(const Activations&, const Norm*, const Matrix&, Activations&) override {
    std::abort();
  }
  void attend(Activations&, const Attention&, Activations&) override { std::abort(); }
  void finish(Activations&, const Norm&) override { std::abort(); }
  void read_rows(const Activations&, std::size_t, std::span<float>) override { std::abort(); }
  void read_hidden(std::span<const HiddenRead>) override { std::abort(); }
  std::vector<Reduced> head(const Matrix&, std::span<const HeadRow>) override { std::abort(); }
  std::vector<std::size_t> failed_chunks() override { std::abort(); }
};

}  // namespace kvfork::fuzz
