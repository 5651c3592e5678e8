#include "backend/cpu/cpu_backend.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <variant>

#include "backend/cpu/attention.h"
#include "backend/cpu/context.h"
#include "backend/cpu/head.h"
#include "backend/cpu/key_writer.h"
#include "backend/cpu/mixture.h"
#include "backend/cpu/packed_matrix.h"
#include "backend/cpu/pages.h"
#include "backend/cpu/product.h"
#include "backend/cpu/scanner.h"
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
const NormWeights* own(const Norm* norm) { return static_cast<const NormWeights*>(norm); }
std::size_t width_of(Columns x) { return x.count > 0 ? x.count : own(x.rows).width(); }

const kernels::RowBlocking& blocking_of(const kernels::Kernels& kernels, const Formats& formats) {
  if (formats.weights == WeightFormat::kInt8) return kernels.int8.blocking;
  if (formats.arithmetic == Arithmetic::kInt8) return kernels.int8.quantised.blocking;
  return (formats.arithmetic == Arithmetic::kFloat32 ? kernels.float32 : kernels.bfloat16).blocking;
}

class CpuBackend final : public Backend, public Extensions {
 public:
  CpuBackend(const kernels::Kernels& kernels, const Formats& formats, std::size_t threads,
             Profile& profile)
      : formats_(formats),
        pool_(threads, profile, usable_processors()),
        context_{
            .kernels = kernels,
            .attention = formats.state == Element::kFloat32 ? kernels.float32 : kernels.bfloat16,
            .blocking = blocking_of(kernels, formats),
            .pool = pool_,
            .profile = profile},
        product_(context_),
        head_(context_, product_),
        mixture_(context_, product_) {}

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
  Extensions& extensions() override { return *this; }

  std::unique_ptr<const Matrix> pack(const MatrixSource& source) override {
    if (source.stays_on_disk) return leave_on_disk(source, pool_);
    const Arithmetic arithmetic = source.is_exact ? Arithmetic::kFloat32 : formats_.arithmetic;
    std::unique_ptr<PackedMatrix> matrix;
    if (std::ranges::any_of(source.parts, is_quantised, &TensorSource::element)) {
      matrix = pack_quantised(source, arithmetic, context_);
    } else if (formats_.weights == WeightFormat::kInt8 && !source.is_exact) {
      matrix = pack_int8(source, context_);
    } else {
      matrix = pack_floats(source, formats_.weights, arithmetic, context_);
    }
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
    scanner_.emplace(context_, *pages_);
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
    scanner_->begin(batch);
  }

  void embed(const Matrix& tokens, const Matrix* positions, Activations& out) override {
    const auto& table = static_cast<const Table&>(tokens);
    const std::size_t width = table.inputs();
    Rows& rows = own(out);
    rows.reshape(batch_->rows(), width);
    for_each_row(width, [&](std::size_t row) {
      const Token* token = std::get_if<Token>(&batch_->inputs[row]);
      if (token == nullptr) {
        std::copy_n(std::get<const float*>(batch_->inputs[row]), width, rows[row]);
        return;
      }
      table.copy_column(*token, rows[row]);
      if (table.lookup_scale() == 1) return;
      context_.kernels.combine(Combination::kCopy, rows[row], rows[row], table.lookup_scale(),
                               width);
    });
    if (positions != nullptr) add_positions(*positions, out);
  }

  void project(const Activations& in, const Norm* norm, const Matrix& matrix,
               Activations& out) override {
    const Profile::Zone zone(context_.profile, Profile::Part::kProducts);
    product_.run(own(in), own(norm), own(matrix), own(out));
  }

  void attend(Activations& qkv, const Attention& attention, Activations& out) override {
    const Profile::Zone zone(context_.profile, Profile::Part::kAttention);
    keys_->write(own(qkv), attention);
    attention_->run(own(qkv), attention, own(out));
  }

  void finish(Activations& hidden, const Norm& norm) override {
    normalise({hidden}, norm, /*group=*/0);
    keep_hidden(hidden);
  }

  void read_rows(const Activations& rows, std::size_t first, std::span<float> out) override {
    const std::size_t width = own(rows).width();
    for (std::size_t i = 0; i < out.size() / width; ++i) {
      std::copy_n(own(rows)[first + i], width, &out[i * width]);
    }
  }

  void read_hidden(std::span<const HiddenRead> reads) override {
    for (const auto& [at, out] : reads) {
      std::copy_n(pages_->hidden(at.page, at.slot), pages_->shape().hidden_size, out);
    }
  }

  std::vector<Reduced> head(const Matrix& matrix, std::span<const HeadRow> rows) override {
    return head_.run(own(matrix), rows, *pages_, final_hidden_);
  }

  std::vector<std::size_t> failed_chunks() override { return keys_->failed_chunks(); }

  void normalise(Columns x, const Norm& norm, std::size_t group) override {
    const std::size_t width = width_of(x);
    const std::size_t weights = own(&norm)->weight.size();
    const std::size_t size = group > 0 ? group : weights;
    for_each_row(width, [&](std::size_t row) {
      float* const first = own(x.rows)[row] + x.first;
      for (std::size_t at = 0; at < width; at += size) {
        own(&norm)->apply(context_.kernels, first + at, at % weights, size, first + at);
      }
    });
  }

  void combine(Combination how, Columns x, Columns y, float factor) override {
    const std::size_t width = width_of(x);
    for_each_row(width, [&](std::size_t row) {
      float* const own_x = own(x.rows)[row] + x.first;
      const float* const own_y = own(y.rows)[row] + y.first;
      if (width_of(y) == width) {
        context_.kernels.combine(how, own_x, own_y, factor, width);
      } else {
        float gate = 1;
        context_.kernels.combine(how, &gate, own_y, factor, 1);
        context_.kernels.combine(Combination::kCopy, own_x, own_x, gate, width);
      }
    });
  }

  void add_positions(const Matrix& positions, Activations& rows) override {
    const std::size_t width = own(positions).inputs();
    positions_.reshape(batch_->rows(), width);
    for_each_row(width, [&](std::size_t row) {
      own(positions).copy_column(keys_->position(row), positions_[row]);
      context_.kernels.combine(Combination::kAdd, own(rows)[row], positions_[row], 1, width);
    });
  }

  void keep_hidden(Activations& hidden) override {
    const Profile::Zone zone(context_.profile, Profile::Part::kProducts);
    final_hidden_ = &own(hidden);
    keys_->write_hidden(*final_hidden_);
  }

  void mix(const Activations& router_logits, const Activations& in, const Norm* norm,
           const Experts& experts, Activations& out) override {
    const Profile::Zone zone(context_.profile, Profile::Part::kProducts);
    mixture_.run(own(router_logits), own(in), own(norm), experts, own(out));
  }

  void convolve(Columns in, const Convolution& convolution, Activations& out) override {
    const Profile::Zone zone(context_.profile, Profile::Part::kAttention);
    scanner_->convolve(own(in.rows), in.first, convolution, own(out));
  }

  void recur(const Activations& qkv, const Activations& gates, const Recurrence& recurrence,
             Activations& out) override {
    const Profile::Zone zone(context_.profile, Profile::Part::kAttention);
    scanner_->recur(own(qkv), own(gates), recurrence, own(out));
  }

  std::size_t snapshot_pages() const override { return pages_->snapshot_layout().pages(); }

  void import_snapshot(std::span<const float> floats, std::span<const PageId> pages) override {
    pages_->import_snapshot(floats, pages);
  }

  void export_snapshot(std::span<const PageId> pages, std::span<float> floats) const override {
    pages_->export_snapshot(pages, floats);
  }

 private:
  // Calls visit(row) for each of the batch's, where one is `width` elements of work.
  template <typename Visit>
  void for_each_row(std::size_t width, const Visit& visit) const {
    const Profile::Zone zone(context_.profile, Profile::Part::kProducts);
    context_.for_rows(batch_->rows(), width, [&](std::size_t row, std::size_t end, std::size_t) {
      for (; row < end; ++row) visit(row);
    });
  }

  Formats formats_;
  ThreadPool pool_;
  Context context_;
  std::size_t weight_bytes_ = 0;

  Product product_;
  Head head_;
  Mixture mixture_;
  Rows positions_;
  std::optional<Pages> pages_;
  std::optional<KeyWriter> keys_;
  std::optional<SharedAttention> attention_;
  std::optional<Scanner> scanner_;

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
