#include "backend/cuda/cuda_backend.h"

#include <algorithm>
#include <mutex>
#include <optional>
#include <stdexcept>

#include "backend/cuda/attention.h"
#include "backend/cuda/head.h"
#include "backend/cuda/pages.h"
#include "backend/cuda/product.h"
#include "backend/cuda/step.h"
#include "backend/cuda/stream.h"
#include "backend/cuda/weights.h"
#include "base/text.h"

namespace kvfork::cuda {
namespace {

constexpr std::uint32_t kNumerics = 1;
// For attention's partial results, and again for logits: enough work to keep the card busy.
constexpr std::size_t kScratchBytesPerMultiprocessor = 1 << 20;
// A card's products need thousands of rows to fill it. Neither number has been timed on one.
constexpr std::size_t kMostStepRows = 4096;
constexpr std::size_t kLeastStepRows = 512;
// A row has a share of about this many buffers, none of which is wider than the widest matrix.
constexpr std::size_t kRowBuffers = 8;

const CardMatrix& own(const Matrix& matrix) { return static_cast<const CardMatrix&>(matrix); }
CardRows& own(Activations& rows) { return static_cast<CardRows&>(rows); }
FloatRows view(const Activations& rows) { return static_cast<const CardRows&>(rows).view(); }
FloatColumns view(Columns x) {
  return {view(x.rows), x.first, x.count > 0 ? x.count : view(x.rows).width};
}

[[noreturn]] void lacks(Feature feature) {
  throw std::logic_error(concat("the CUDA backend was asked for ", name_of(feature)));
}

class CudaBackend final : public Backend, public Extensions {
 public:
  CudaBackend(const Card& card, const Formats& formats)
      : card_(card),
        formats_(formats),
        stream_(card.index),
        exports_(card.index),
        product_(
            stream_,
            formats.arithmetic == Arithmetic::kFloat32 ? Element::kFloat32 : Element::kBFloat16,
            card.multiprocessors),
        attention_(stream_, card.multiprocessors * kScratchBytesPerMultiprocessor),
        head_(stream_, product_, card.multiprocessors * kScratchBytesPerMultiprocessor) {}
  ~CudaBackend() override { stream_.abandon(); }

  std::string device() const override { return concat("cuda:", card_.index); }
  // Tensor cores round differently by generation, and exp and its kin by toolkit.
  std::string isa() const override {
    return concat("sm", card_.capability, "-cuda", CUDART_VERSION / 1000, ".",
                  CUDART_VERSION % 1000 / 10);
  }
  std::uint32_t numerics() const override { return kNumerics; }
  std::size_t threads() const override { return 1; }
  StepShape step_shape() const override {
    return {.tile_rows = 16, .max_rows = step_rows_, .max_sequences = step_rows_ / 2};
  }
  const Formats& formats() const override { return formats_; }
  bool supports(Feature feature) const override { return cuda_supports(feature); }
  Extensions& extensions() override { return *this; }

  std::unique_ptr<const Matrix> pack(const MatrixSource& source) override {
    auto matrix = stream_.run(
        [&] { return std::make_unique<CardMatrix>(source, formats_.weights, stream_); });
    weight_bytes_ += matrix->bytes();
    const bool is_table = source.is_head || source.is_exact;
    widest_ = std::max({widest_, matrix->inputs(), is_table ? 0 : matrix->outputs()});
    return matrix;
  }

  std::unique_ptr<const Matrix> select(const Matrix& matrix,
                                       std::span<const Token> outputs) override {
    return stream_.run([&] { return std::make_unique<CardMatrix>(own(matrix), outputs, stream_); });
  }

  std::unique_ptr<const Norm> make_norm(std::vector<float> weight, std::vector<float> bias,
                                        float epsilon) override {
    return stream_.run([&] { return std::make_unique<CardNorm>(weight, bias, epsilon, stream_); });
  }

  std::unique_ptr<Activations> make_activations() override { return std::make_unique<CardRows>(); }
  std::size_t weight_bytes() const override { return weight_bytes_; }

  std::size_t free_bytes() const override {
    const OnCard on_card(card_.index);
    std::size_t free = 0;
    std::size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "tell its free memory");
    return free;
  }

  std::size_t page_bytes(const StateShape& shape) const override {
    return kPageTokens * RecordLayout(shape).bytes();
  }

  void open_pages(const StateShape& shape, std::size_t count) override {
    pages_.emplace(shape, count);
    // Steps get what a full cache would leave, after attention's partial results and two of logits.
    const std::size_t spoken_for =
        count * page_bytes(shape) + 3 * card_.multiprocessors * kScratchBytesPerMultiprocessor;
    const std::size_t row_bytes = kRowBuffers * widest_ * sizeof(float);
    const std::size_t free = free_bytes();
    while (step_rows_ > kLeastStepRows && spoken_for + step_rows_ * row_bytes > free) {
      step_rows_ /= 2;
    }
  }

  void discard_pages(std::span<const PageId> pages) override {
    stream_.run([&] { stream_.wait(); });
    pages_->discard(pages);
  }

  void copy_page(PageCopy copy) override {
    stream_.run_to_end([&] { pages_->copy(copy, kPageTokens, stream_); });
  }

  void import_states(const TokenStates& states, PageId page, std::size_t slot) override {
    stream_.run_to_end([&] { pages_->import_states(states, page, slot, stream_); });
  }

  void export_states(PageId page, std::size_t slot, std::size_t count, TokenStates& out,
                     std::size_t at) const override {
    const std::scoped_lock lock(exporting_);
    exports_.run_to_end([&] { pages_->export_states(page, slot, count, out, at, exports_); });
  }

  void begin(const Batch& batch) override {
    stream_.abandon();  // In case the last step was given up.
    attention_.begin();
    stream_.run([&] { step_.emplace(batch, *pages_, stream_); });
  }

  void embed(const Matrix& tokens, const Matrix* positions, Activations& out) override {
    stream_.run([&] {
      const std::size_t width = own(tokens).inputs();
      queue(Embed{.inputs = step_->upload_inputs(width, stream_),
                  .tokens = own(tokens).weights(),
                  .token_scale = own(tokens).lookup_scale(),
                  .positions = positions != nullptr ? own(*positions).weights() : Operand(),
                  .out = own(out).reshape(stream_, step_->batch().rows(), width)},
            stream_.queue());
    });
  }

  void project(const Activations& in, const Norm* norm, const Matrix& matrix,
               Activations& out) override {
    stream_.run([&] { product_.run(view(in), norm, own(matrix), own(out)); });
  }

  void attend(Activations& qkv, const Attention& attention, Activations& out) override {
    stream_.run([&] { attention_.run(*step_, *pages_, view(qkv), attention, own(out)); });
  }

  void finish(Activations& hidden, const Norm& norm) override { store_hidden(hidden, &norm); }

  void read_rows(const Activations& rows, std::size_t first, std::span<float> out) override {
    stream_.run([&] { stream_.download_into(view(rows)[first], out); });
  }

  void read_hidden(std::span<const HiddenRead> reads) override {
    stream_.run_to_end([&] {
      for (const auto& [at, out] : reads) {
        stream_.download_into(pages_->hidden(at.page, at.slot),
                              {out, pages_->layout().hidden_size});
      }
    });
  }

  std::vector<Reduced> head(const Matrix& matrix, std::span<const HeadRow> rows) override {
    std::vector<Reduced> results;
    stream_.run_to_end([&] {
      results.resize(rows.size());
      head_.run(own(matrix), rows, *pages_, final_hidden_, results);
    });
    return results;
  }

  std::vector<std::size_t> failed_chunks() override {
    stream_.run([&] { stream_.wait(); });
    return step_->deliver_results();
  }

  void normalise(Columns x, const Norm& norm, std::size_t group) override {
    const std::size_t width = static_cast<const CardNorm&>(norm).width();
    run(NormaliseGroups{view(x), CardNorm::view(&norm), width, group > 0 ? group : width});
  }

  void combine(Combination how, Columns x, Columns y, float factor) override {
    run(Combine{how, view(x), view(y), factor});
  }

  void add_positions(const Matrix& positions, Activations& rows) override {
    stream_.run([&] {
      queue(Embed{.inputs = step_->upload_inputs(/*width=*/0, stream_),
                  .positions = own(positions).weights(),
                  .out = view(rows)},
            stream_.queue());
    });
  }

  void keep_hidden(Activations& hidden) override { store_hidden(hidden, nullptr); }

  void mix(const Activations&, const Activations&, const Norm*, const Experts&,
           Activations&) override {
    lacks(Feature::kExperts);
  }
  void convolve(Columns, const Convolution&, Activations&) override { lacks(Feature::kRecurrence); }
  void recur(const Activations&, const Activations&, const Recurrence&, Activations&) override {
    lacks(Feature::kRecurrence);
  }
  std::size_t snapshot_pages() const override { lacks(Feature::kRecurrence); }
  void import_snapshot(std::span<const float>, std::span<const PageId>) override {
    lacks(Feature::kRecurrence);
  }
  void export_snapshot(std::span<const PageId>, std::span<float>) const override {
    lacks(Feature::kRecurrence);
  }

 private:
  void run(const auto& kernel) {
    stream_.run([&] { queue(kernel, stream_.queue()); });
  }

  void store_hidden(Activations& hidden, const Norm* norm) {
    final_hidden_ = view(hidden);
    run(StoreHidden{final_hidden_, CardNorm::view(norm), step_->destinations()});
    stream_.run([&] { step_->download_results(stream_); });
  }

  Card card_;
  Formats formats_;
  std::size_t weight_bytes_ = 0;
  std::size_t widest_ = 0;  // Of any activations.
  std::size_t step_rows_ = kMostStepRows;
  Stream stream_;
  // Saving a prefix need not wait for a step.
  mutable std::mutex exporting_;
  mutable Stream exports_;

  Product product_;
  SharedAttention attention_;
  Head head_;
  std::optional<Pages> pages_;
  std::optional<Step> step_;
  FloatRows final_hidden_;
};

}  // namespace
}  // namespace kvfork::cuda

namespace kvfork {

bool cuda_supports(Feature feature) {
  using enum Feature;
  // Only experts have alternating or clamped gates, which are therefore not written either.
  return Features{kPartialRope, kScaledRope,  kMixedLayers, kWideHeads,
                  kCaps,        kActivations, kMultipliers, kRowOperations}
      .contains(feature);
}

std::unique_ptr<Backend> make_cuda_backend(const cuda::Card& card, const Formats& formats) {
  return std::make_unique<cuda::CudaBackend>(card, formats);
}

}  // namespace kvfork
