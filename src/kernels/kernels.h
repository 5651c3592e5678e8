// The stateless SIMD routines of one code path. Every sum runs in an order that depends only on its
// length and the path's family, never on the other rows of a call.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/layout.h"
#include "tensor/element.h"
#include "tensor/operations.h"

namespace kvfork::kernels {

// rows x depth of operand, times depth x (panels * kLanes) of weights.
struct ProductBlock {
  const Line* operand = nullptr;  // Tiles of tile_rows rows, the last one shorter, at tile_stride.
  std::size_t rows = 0;
  std::size_t tile_rows = 0;
  std::size_t tile_stride = 0;
  std::size_t depth = 0;  // Even. If a later block resumes it, whole kOperandDepthSteps.

  const std::byte* weights = nullptr;
  std::size_t panels = 0;
  std::size_t panel_bytes = 0;

  Line* sums = nullptr;  // [panels][rows]
  bool resume = false;   // Whether each chain goes on from `sums`, rather than from zero.
  // The panels that the thread expects to multiply next, to prefetch. Null is the following ones.
  const std::byte* next = nullptr;
};

struct FinishBlock {
  const Line* sums = nullptr;  // [panels][rows]
  std::size_t rows = 0;
  std::size_t panels = 0;
  const float* bias = nullptr;      // [panels * kLanes], or null
  const float* row_bias = nullptr;  // [rows], or null. Only kPlain and kCapped add it.
  // Under a gated one, panels alternate gate and up, and `out` is half as wide.
  Output epilogue = Output::kPlain;
  float scale = 1;
  float limit = 0;
  float* out = nullptr;  // Rows have room for whole panels.
  std::size_t out_stride = 0;
};

// What one query head sees of one segment.
struct SegmentView {
  // The row's pages, from the segment's first on. Those outside the segment are only prefetched.
  const PageId* pages = nullptr;
  std::size_t page_count = 0;
  // Visible positions, counted from the segment's start. None if begin == end.
  std::uint32_t begin = 0;
  std::uint32_t end = 0;
  // From this page of the segment on, the row reads consecutive slices in scratch memory instead.
  std::size_t own_page = kSegmentPages;
  const std::byte* own_slices = nullptr;
  std::size_t earlier_pages = 0;  // How many lie before `pages`.
};

// Softmax attention, not yet normalised, for a tile of query heads.
struct AttentionState {
  Line* weighted = nullptr;  // [head_dim / kLanes][rows]: the sum of exp(score - peak) * value
  Line* peak = nullptr;      // A lane a row: the greatest score, or -inf before any
  Line* mass = nullptr;      // A lane a row: the sum of exp(score - peak)
};

struct AttentionTile {
  const Line* queries = nullptr;  // One operand tile.
  std::size_t rows = 0;
  std::size_t head_dim = 0;
  float scale = 1;
  float cap = 0;  // Unless it is 0, a scaled score becomes cap * tanh(x / cap).
  const SegmentView* views = nullptr;  // [rows]
  const std::byte* slice = nullptr;    // This layer's and head's, in page 0.
  std::size_t page_bytes = 0;
  // Tiles that go through the same pages in turn each prefetch their share of the next ones.
  std::size_t turn = 0;
  std::size_t turns = 1;
};

// One token's output of a convolution that keeps its channels apart.
struct ConvolutionRow {
  const float* const* inputs = nullptr;  // [taps], each [channels]. The last is the token's own.
  std::size_t taps = 0;
  std::size_t channels = 0;
  const float* weights = nullptr;  // [taps][weights_stride]
  std::size_t weights_stride = 0;
  const float* bias = nullptr;
  bool has_silu = false;
  float* out = nullptr;
};

// What one token does to one head's state S, which is [keys, values]:
//   delta = write * (value - decay * S'key), or write * value where nothing is erased
//   out = decay * S'query + overlap * delta + skip * value
//   S = decay * S + key delta'
struct Gates {
  float decay = 0;
  float write = 0;
  float overlap = 0;  // The key times the query.
  float skip = 0;
};

// Consecutive tokens, and some columns of one head's state.
struct ScanBlock {
  const float* from = nullptr;  // [key_dim][state_stride], a multiple of kLanes
  float* to = nullptr;          // It may be `from`, or for a lone token null.
  std::size_t state_stride = 0;
  std::size_t key_dim = 0;
  std::size_t columns = 0;
  bool erases = false;

  std::size_t tokens = 0;
  const float* queries = nullptr;  // Each of these three is [tokens][stride].
  const float* keys = nullptr;
  const float* values = nullptr;
  std::size_t stride = 0;
  const Gates* gates = nullptr;  // [tokens][gates_stride]
  std::size_t gates_stride = 0;
  float* out = nullptr;  // [tokens][out_stride]
  std::size_t out_stride = 0;
};

// How the rows of a product are best cut, in one number format.
struct RowBlocking {
  std::size_t tile_rows;  // At most.
  // The rows of whole tiles that cost little more than one row, as the weights are read just once.
  std::size_t streaming_rows;
  // As many as it takes for arithmetic to hide the reading of the weights.
  std::size_t block_rows;
};

// The routines that depend on the float format of a product's inputs.
struct FloatKernels {
  // Paths of one family give the same bits in this format.
  const char* family;
  RowBlocking blocking;
  std::size_t attention_rows;  // Of a tile, at most.
  // How many activations one Line of an operand holds.
  std::size_t line_depth;
  // Rounds `depth` activations to this format and writes them as one row of a tile of `rows`
  // rows, padded with zeros to a multiple of kOperandDepthStep.
  void (*pack_row)(const float* row, std::size_t depth, Line* out, std::size_t rows);
  // In bfloat16 the weights must be bfloat16 too.
  void (*multiply)(const ProductBlock& block, Element weights);
  // Rounds one token's key and value, each [head_dim], into a slot of a slice.
  void (*store)(const float* key, const float* value, std::size_t head_dim, std::byte* slice,
                std::size_t slot);
  // Attends to one segment from an empty state. Rows that see the same page share its products.
  void (*attend)(const AttentionTile& tile, const AttentionState& out);
};

// Products of a file's own quantised weights, and activations that are rounded to 8 bits in groups
// of kGroupWeights. Every depth is whole groups, and a block starts at a span.
struct QuantisedKernels {
  RowBlocking blocking;
  // A non-finite activation makes its group's scale NaN.
  void (*pack_row)(const float* row, std::size_t depth, Line* out, std::size_t rows);
  void (*multiply)(const ProductBlock& block, const Quantisation& format);
};

// Products of 8-bit integers. Both sides are first rotated along the depth, which leaves the
// product as it is and spreads outliers over their neighbours. No scale spans rows. Attention is in
// bfloat16.
struct Int8Kernels {
  RowBlocking blocking;
  // Added to each stored weight, for instructions that take one side unsigned.
  std::uint8_t weight_offset;
  // How many activations one Line of an operand holds: 64, or 32 where their signs lie apart.
  std::size_t line_depth;
  // Rotates and rounds one group, padded to whole rotations, and returns its scale. A non-finite x
  // makes that NaN.
  float (*quantise)(const float* x, std::size_t count, std::int8_t* out);
  // Quantises `depth` activations and writes them as one row of a tile of `rows` rows.
  void (*pack_row)(const float* row, std::size_t depth, Line* out, std::size_t rows);
  // Undoes the rotation of kRotationWidth values, in place.
  void (*unrotate)(float* x);
  // The block starts at a group, and its depth is padded.
  void (*multiply)(const ProductBlock& block);
  QuantisedKernels quantised;  // They take the same instructions.
};

struct Kernels {
  const char* name;
  FloatKernels float32;
  FloatKernels bfloat16;
  Int8Kernels int8;
  // A float32 operand times quantised weights, with the bits that it has with their float32s.
  void (*multiply_widened)(const ProductBlock& block, const Quantisation& format);

  void (*finish)(const FinishBlock& block);
  // Folds the state of the next segment into `total`.
  void (*merge)(const AttentionState& total, const AttentionState& next, std::size_t rows,
                std::size_t head_dim);

  // Writes one row's weighted values over their mass, [head_dim].
  void (*conclude)(const AttentionState& total, std::size_t rows, std::size_t row,
                   std::size_t head_dim, float* out);

  // `bias` is null in an RMS norm, which keeps the mean. It and the next two may work in place.
  void (*norm)(const float* x, std::size_t width, const float* weight, const float* bias,
               float epsilon, float* out);
  // Rotates element i with element i + width / 2. `cos` and `sin` are [width / 2].
  void (*rotate)(const float* x, std::size_t width, const float* cos, const float* sin, float* out);
  // out = exp((x - shift) * scale), for x <= shift, and returns their sum. `out` may be null.
  // Minus infinity gives exactly 0, and a NaN makes the sum a NaN.
  float (*exp_sum)(const float* x, std::size_t count, float shift, float scale, float* out);

  // The greatest of x; minus infinity if count is 0. A NaN may or may not be noticed.
  float (*max)(const float* x, std::size_t count);
  // Whether every x is below 2^127 in size, and so stays finite in bfloat16.
  bool (*in_range)(const float* x, std::size_t count);
  float (*dot)(const float* x, const float* y, std::size_t count);
  // Combines x with factor * y, which may be x itself.
  void (*combine)(Combination how, float* x, const float* y, float factor, std::size_t count);

  void (*convolve)(const ConvolutionRow& row);
  void (*scan)(const ScanBlock& block);
};

}  // namespace kvfork::kernels
