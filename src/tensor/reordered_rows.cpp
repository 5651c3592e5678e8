#include "tensor/reordered_rows.h"

#include <utility>
#include <vector>

namespace kvfork {
namespace {

class ReorderedRows final : public TensorSource {
 public:
  ReorderedRows(std::shared_ptr<const TensorSource> source, std::span<const std::size_t> order)
      : source_(std::move(source)),
        order_(order.begin(), order.end()),
        shape_{order.size(), source_->columns()} {}

  const std::string& name() const override { return source_->name(); }
  Element element() const override { return source_->element(); }
  const std::vector<std::size_t>& shape() const override { return shape_; }

  void read_rows(std::size_t first, std::size_t count, void* out) const override {
    // Rows that were neighbours are read together.
    for (std::size_t begin = 0, end = 1; begin < count; begin = end++) {
      while (end < count && order_[first + end] == order_[first + end - 1] + 1) ++end;
      source_->read_rows(order_[first + begin], end - begin,
                         static_cast<std::byte*>(out) + begin * row_bytes());
    }
  }

 private:
  std::shared_ptr<const TensorSource> source_;
  std::vector<std::size_t> order_;
  std::vector<std::size_t> shape_;
};

class RowRange final : public TensorSource {
 public:
  RowRange(std::shared_ptr<const TensorSource> source, std::size_t first, std::size_t count)
      : source_(std::move(source)), first_(first), shape_{count, source_->columns()} {}

  const std::string& name() const override { return source_->name(); }
  Element element() const override { return source_->element(); }
  const std::vector<std::size_t>& shape() const override { return shape_; }

  void read_rows(std::size_t first, std::size_t count, void* out) const override {
    source_->read_rows(first_ + first, count, out);
  }

 private:
  std::shared_ptr<const TensorSource> source_;
  std::size_t first_;
  std::vector<std::size_t> shape_;
};

}  // namespace

std::shared_ptr<const TensorSource> some_rows(std::shared_ptr<const TensorSource> source,
                                              std::size_t first, std::size_t count) {
  return std::make_shared<RowRange>(std::move(source), first, count);
}

std::shared_ptr<const TensorSource> reordered_rows(std::shared_ptr<const TensorSource> source,
                                                   std::span<const std::size_t> order) {
  return std::make_shared<ReorderedRows>(std::move(source), order);
}

}  // namespace kvfork
