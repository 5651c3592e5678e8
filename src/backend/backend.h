#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "backend/batch.h"
#include "backend/extensions.h"
#include "backend/feature.h"
#include "backend/formats.h"
#include "backend/operands.h"
#include "tensor/token_states.h"

namespace kvfork {

// How a device likes its steps.
struct StepShape {
  // One pass over the weights serves this many rows. A step of fewer waits for memory, and one of a
  // multiple leaves no tile of its products short.
  std::size_t tile_rows = 1;
  std::size_t max_rows = 1;       // Of a step.
  std::size_t max_sequences = 1;  // That run at once.
};

// A device: it owns the weights, the pages and the activations, and offers a few coarse operations.
// They may be queued until head() or failed_chunks(). A row's results depend on that row's own
// ancestors alone, to the bit. One thread at a time may call it, except where noted.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string device() const = 0;
  // The code path.
  virtual std::string isa() const = 0;
  // Code paths of one family give the same bits, in the same formats and numerics().
  virtual std::string family() const { return isa(); }
  // Goes up with every change that alters any bit of any state.
  virtual std::uint32_t numerics() const = 0;
  virtual std::size_t threads() const = 0;
  virtual StepShape step_shape() const = 0;
  // Those that it was opened with.
  virtual const Formats& formats() const = 0;
  // Nothing below may be asked for what it does not support, its own formats included.
  virtual bool supports(Feature feature) const = 0;
  virtual Extensions& extensions() {
    throw std::logic_error("a device was asked for what it lacks");
  }

  // Weights. pack() throws a ModelError that names a tensor with a non-finite value.
  virtual std::unique_ptr<const Matrix> pack(const MatrixSource& source) = 0;
  // A head that gives only these outputs of `matrix`, with the same bits.
  virtual std::unique_ptr<const Matrix> select(const Matrix& matrix,
                                               std::span<const Token> outputs) = 0;
  // An RMS norm if `bias` is empty, else a layer norm.
  virtual std::unique_ptr<const Norm> make_norm(std::vector<float> weight, std::vector<float> bias,
                                                float epsilon) = 0;
  virtual std::unique_ptr<Activations> make_activations() = 0;
  virtual std::size_t weight_bytes() const = 0;
  // How much more memory the device could give now.
  virtual std::size_t free_bytes() const = 0;

  // Pages. Their memory is taken when they are first written.
  virtual std::size_t page_bytes(const StateShape& shape) const = 0;
  virtual void open_pages(const StateShape& shape, std::size_t count) = 0;
  // Hands back the memory of pages that are out of use. `pages` is ascending.
  virtual void discard_pages(std::span<const PageId> pages) = 0;
  virtual void copy_page(PageCopy copy) = 0;
  // `states` must be finite, and fit in the page from `slot` on.
  virtual void import_states(const TokenStates& states, PageId page, std::size_t slot) = 0;
  // Fills `out` from its token `at` on. Any thread may call it for leased slots.
  virtual void export_states(PageId page, std::size_t slot, std::size_t count, TokenStates& out,
                             std::size_t at) const = 0;

  // The forward pass. `batch` must live until the step ends.
  virtual void begin(const Batch& batch) = 0;
  virtual void embed(const Matrix& tokens, const Matrix* positions, Activations& out) = 0;
  // out = matrix(norm(in)). `norm` may be null.
  virtual void project(const Activations& in, const Norm* norm, const Matrix& matrix,
                       Activations& out) = 0;
  // `qkv` holds every query head, then the keys, then the values, and is overwritten. Keys and
  // values are stored first, and only what is stored is read.
  virtual void attend(Activations& qkv, const Attention& attention, Activations& out) = 0;
  // Normalises `hidden` in place and keeps it with each token.
  virtual void finish(Activations& hidden, const Norm& norm) = 0;
  // Fills `out` with rows from `first` on, by the step's end.
  virtual void read_rows(const Activations& rows, std::size_t first, std::span<float> out) = 0;

  virtual void read_hidden(std::span<const HiddenRead> reads) = 0;
  // Reduces logits where they are made, a bounded number of rows at a time.
  virtual std::vector<Reduced> head(const Matrix& matrix, std::span<const HeadRow> rows) = 0;
  // Ends the step. Returns the chunks, by index, that met a non-finite number. Zeros stood in for
  // it, so the batch's slots and the head's answers must then be dropped.
  virtual std::vector<std::size_t> failed_chunks() = 0;
};

}  // namespace kvfork
