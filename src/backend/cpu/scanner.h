#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "backend/batch.h"
#include "backend/cpu/context.h"
#include "backend/cpu/pages.h"

namespace kvfork::cpu {

// Takes a batch's scans through the parts of the recurrent state. A task has whole strips, so no
// sum is ever divided.
class Scanner {
 public:
  Scanner(const Context& context, Pages& pages);

  void begin(const Batch& batch);
  // The input is columns of `in`, from `first` on.
  void convolve(const Rows& in, std::size_t first, const Convolution& convolution, Rows& out);
  void recur(const Rows& qkv, const Rows& gates, const Recurrence& recurrence, Rows& out);

 private:
  using Part = SnapshotLayout::Part;
  using Strip = SnapshotLayout::Strip;

  static constexpr std::size_t kInState = SIZE_MAX;
  struct Origin {
    const Scan* scan = nullptr;
    std::size_t parent = kInState;  // The row of the token before.
  };

  const float* source(const Scan& scan, const Strip& strip) const;
  // Calls visit(scan, strip, thread) for every pair.
  template <typename Visit>
  void for_strips(const Part& part, std::size_t cost, const Visit& visit) const;
  void convolve_row(const Rows& in, std::size_t first, const Convolution& convolution,
                    std::size_t row, float* out) const;
  void open_gates(const float* qkv, const float* gates, const Recurrence& recurrence,
                  kernels::Gates* out) const;

  Context context_;
  Pages* pages_;
  const Batch* batch_ = nullptr;
  std::vector<Origin> origins_;         // Of the batch's rows.
  Memory zeros_;                        // A strip before the first token.
  Scratch<kernels::Gates> gates_;       // [rows][heads]
  std::vector<Scratch<float>> trials_;  // A thread's strip for candidates of several tokens.
};

}  // namespace kvfork::cpu
