#include "backend/cpu/cpu_backend.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <variant>

#include "backend/cpu/attention.h"
#include "backend/cpu/context.h"
#include "backend/cpu/head.h"
#include "backend/cpu/key_writer.h"
#include "backend/cpu/packed_matrix.h"
#include "backend/cpu/pages.h"
#include "backend/cpu/product.h"
#include "base/machine.h"

namespace kvfork::cpu {
namespace {

constexpr std::uint32_t kNumerics = 3;
// Before rounding to tiles. Reading the weights is a small part of a step this tall.
constexpr std::size_t kStepRows = 520;
constexpr std::size_t kRunningSequences = 256;
// Past this many threads a step grows with them, so that each has as much between two barriers.
constexpr std::size_t kThreadsAStep = 16;
constexpr std::size_t kMostStepGrowth = 8;

const PackedMatrix& own(const Matrix& matrix) { return static_cast<const PackedMatrix&>(matrix); }
const Rows& own(const Activations& activations) { return static_cast<const Rows&>(activations); }
Rows& own(Activations& activations) { return static_cast<Rows&>(activations); }

Context make_context(const kernels::Kernels& kernels, const Formats& formats, ThreadPool& pool,
                     Profile& profile) {
  const kernels::FloatKernels& products =
      formats.arithmetic == Arithmetic::kFloat32 ? kernels.float32 : kernels.bfloat16;
  return {.kernels = kernels,
          .products = products,
          .attention = formats.state == Element::kFloat32 ? kernels.float32 : kernels.bfloat16,
          .blocking =
              formats.weights == WeightFormat::kInt8 ? kernels.int8.blocking : products.blocking,
          .pool = pool,
          .profile = profile};
}

class CpuBackend final : public Backend {
 public:
  CpuBackend(const kernels::Kernels& kernels, const Formats& formats, std::size_t threads,
             Profile& profile)
      : formats_(formats),
        pool_(threads, profile, usable_processors()),
        context_(make_context(kernels, formats, pool_, profile)),
        product_(context_),
        head_(context_, product_) {}

  std::string device() const override { return "cpu"; }
  std::string isa() const override { return context_.kernels.name; }
  // Integer sums are exact, so in int8 too it is attention that sets the families apart.
  std::string family() const override { return context_.attention.family; }
  std::uint32_t numerics() const override { return kNumerics; }
  std::size_t threads() const override { return pool_.size(); }
  StepShape step_shape() const override {
    const std::size_t growth = std::min(ceil_div(pool_.size(), kThreadsAStep), kMostStepGrowth);
    return {.tile_rows = context_.blocking.streaming_rows,
            .max_rows = context_.in_whole_tiles(kStepRows) * growth,
            .max_sequences = kRunningSequences * growth};
  }
  const Formats& formats() const override { return formats_; }
  bool supports(Feature /*feature*/) const override { return true; }

  std::unique_ptr<const Matrix> pack(const MatrixSource& source) override {
    auto matrix = formats_.weights == WeightFormat::kInt8 && !source.lookup_only
                      ? pack_int8(source, context_)
                      : pack_floats(source, formats_.weights, context_);
    weight_bytes_ += matrix->bytes();
    return matrix;
  }

  std::unique_ptr<const Matrix> select(const Matrix& matrix,
                                       std::span<const Token> outputs) override {
    return own(matrix).select(outputs);
  }

  std::unique_ptr<const Norm> make_norm(std::vector<float> weight, std::vector<float> bias,
                                        float epsilon) override {
    auto norm = std::make_unique<NormWeights>();
    norm->weight = std::move(weight);
    norm->bias = std::move(bias);
    norm->epsilon = epsilon;
    return norm;
  }

  std::unique_ptr<Activations> make_activations() override { return std::make_unique<Rows>(); }
  std::size_t weight_bytes() const override { return weight_bytes_; }
  std::size_t free_bytes() const override { return available_memory(); }

  std::size_t page_bytes(const StateShape& shape) const override {
    return Pages::page_bytes(shape);
  }

  void open_pages(const StateShape& shape, std::size_t count) override {
    pages_.emplace(shape, count);
    keys_.emplace(context_, *pages_);
    attention_.emplace(context_, *pages_, *keys_);
  }

  void discard_pages(std::span<const PageId> pages) override { pages_->discard(pages); }
  void copy_page(PageCopy copy) override { pages_->copy(copy); }

  void import_states(const TokenStates& states, PageId page, std::size_t slot) override {
    pages_->import_states(states, page, slot, pool_);
  }

  void export_states(PageId page, std::size_t slot, std::size_t count, TokenStates& out,
                     std::size_t at) const override {
    pages_->export_states(page, slot, count, out, at);
  }

  void begin(const Batch& batch) override {
    batch_ = &batch;
    keys_->begin(batch);
    attention_->begin(batch);
  }

  void embed(const Matrix& tokens, const Matrix* positions, Activations& out) override {
    const Profile::Zone zone(context_.profile, Profile::Part::kProducts);
    const std::size_t width = own(tokens).inputs();
    Rows& rows = own(out);
    rows.reshape(batch_->rows(), width);
    context_.for_rows(rows.rows(), width, [&](std::size_t first, std::size_t end, std::size_t) {
      std::vector<float> position(positions != nullptr ? width : 0);
      for (std::size_t row = first; row < end; ++row) {
        if (const Token* token = std::get_if<Token>(&batch_->inputs[row])) {
          own(tokens).copy_column(*token, rows[row]);
        } else {
          std::copy_n(std::get<const float*>(batch_->inputs[row]), width, rows[row]);
        }
        if (positions == nullptr) continue;
        own(*positions).copy_column(keys_->position(row), position.data());
        for (std::size_t i = 0; i < width; ++i) rows[row][i] += position[i];
      }
    });
  }

  void project(const Activations& in, const Norm* norm, const Matrix& matrix,
               Activations& out) override {
    const Profile::Zone zone(context_.profile, Profile::Part::kProducts);
    product_.run(own(in), static_cast<const NormWeights*>(norm), own(matrix), own(out));
  }

  void attend(Activations& qkv, const Attention& attention, Activations& out) override {
    const Profile::Zone zone(context_.profile, Profile::Part::kAttention);
    keys_->write(own(qkv), attention);
    attention_->run(own(qkv), attention, own(out));
  }

  void finish(Activations& hidden, const Norm& norm) override {
    const Profile::Zone zone(context_.profile, Profile::Part::kProducts);
    Rows& rows = own(hidden);
    context_.for_rows(
        rows.rows(), rows.width(), [&](std::size_t first, std::size_t end, std::size_t) {
          for (std::size_t row = first; row < end; ++row) {
            static_cast<const NormWeights&>(norm).apply(context_.kernels, rows[row], rows[row]);
          }
        });
    keys_->write_hidden(rows);
    final_hidden_ = &rows;
  }

  std::vector<Reduced> head(const Matrix& matrix, std::span<const HeadRow> rows) override {
    return head_.run(own(matrix), rows, *pages_, final_hidden_);
  }

  std::vector<std::size_t> failed_chunks() override { return keys_->failed_chunks(); }

 private:
  Formats formats_;
  ThreadPool pool_;
  Context context_;
  std::size_t weight_bytes_ = 0;

  Product product_;
  Head head_;
  std::optional<Pages> pages_;
  std::optional<KeyWriter> keys_;
  std::optional<SharedAttention> attention_;

  const Batch* batch_ = nullptr;
  const Rows* final_hidden_ = nullptr;
};

}  // namespace
}  // namespace kvfork::cpu

namespace kvfork {

std::unique_ptr<Backend> make_cpu_backend(const kernels::Kernels& kernels, const Formats& formats,
                                          std::size_t threads, Profile& profile) {
  return std::make_unique<cpu::CpuBackend>(kernels, formats, threads, profile);
}

}  // namespace kvfork
