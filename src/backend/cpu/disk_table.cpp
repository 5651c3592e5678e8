#include <algorithm>
#include <cstdint>
#include <vector>

#include "backend/cpu/packed_matrix.h"
#include "backend/cpu/table.h"
#include "base/hash.h"
#include "base/text.h"
#include "kvfork/error.h"
#include "tensor/row_reader.h"

namespace kvfork::cpu {
namespace {

class DiskTable final : public Table {
 public:
  DiskTable(const MatrixSource& source, ThreadPool& pool)
      : Table(source.parts.front()->columns(), source.lookup_scale),
        tensor_(source.parts.front()),
        hashes_(tensor_->rows()) {
    const std::size_t run = task_rows(*tensor_);
    pool.run(ceil_div(hashes_.size(), run), [&](std::size_t task, std::size_t /*thread*/) {
      const std::size_t count = std::min(run, hashes_.size() - task * run);
      RowReader reader(*tensor_, tensor_->element());
      const std::byte* rows = reader.read(task * run, count);
      for (std::size_t i = 0; i < count; ++i) {
        hashes_[task * run + i] = hash_of(rows + i * row_bytes());
      }
    });
  }

  void copy_column(std::size_t column, float* out) const override {
    RowReader reader(*tensor_, tensor_->element());
    const std::byte* row = reader.read(column, 1);
    if (hash_of(row) != hashes_[column]) {
      throw ModelError(concat("The file that holds ", tensor_->name(), " has changed since the ",
                              "model was loaded. Load the model again."));
    }
    convert(row, tensor_->element(), out, Element::kFloat32, inputs());
  }

 private:
  std::size_t row_bytes() const { return tensor_->row_bytes(); }
  std::uint64_t hash_of(const std::byte* row) const { return hash64(std::span(row, row_bytes())); }

  std::shared_ptr<const TensorSource> tensor_;
  std::vector<std::uint64_t> hashes_;
};

}  // namespace

std::unique_ptr<Table> leave_on_disk(const MatrixSource& source, ThreadPool& pool) {
  return std::make_unique<DiskTable>(source, pool);
}

}  // namespace kvfork::cpu
