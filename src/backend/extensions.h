#pragma once

#include <cstddef>
#include <span>

#include "backend/operands.h"
#include "base/page.h"

namespace kvfork {

// The operations that only some models use, by the Feature that they belong to.
class Extensions {
 public:
  virtual ~Extensions() = default;

  // kRowOperations. All work in place.
  //
  // Each `group` columns are normalised apart. The norm's weights repeat along x. A group of 0 is
  // as wide as they are.
  virtual void normalise(Columns x, const Norm& norm, std::size_t group) = 0;
  // `y` is as wide as x or, for a gate, one column that stands for all. It is multiplied by
  // `factor` first.
  virtual void combine(Combination how, Columns x, Columns y, float factor) = 0;
  virtual void add_positions(const Matrix& positions, Activations& rows) = 0;
  // Backend::finish() without a norm.
  virtual void keep_hidden(Activations& hidden) = 0;

  // kExperts. out = the weighted sum of down(up(norm(in))) over each row's chosen experts, from
  // zero and by ascending index. `norm` may be null.
  virtual void mix(const Activations& router_logits, const Activations& in, const Norm* norm,
                   const Experts& experts, Activations& out) = 0;

  // kRecurrence. A snapshot lies in pages of the cache, so one budget covers both.
  //
  // These two take the batch's scans through one part of the state.
  virtual void convolve(Columns in, const Convolution& convolution, Activations& out) = 0;
  virtual void recur(const Activations& qkv, const Activations& gates, const Recurrence& recurrence,
                     Activations& out) = 0;
  // Once the pages are open.
  virtual std::size_t snapshot_pages() const = 0;
  // `floats` is every part in turn. Any thread may export a pinned snapshot.
  virtual void import_snapshot(std::span<const float> floats, std::span<const PageId> pages) = 0;
  virtual void export_snapshot(std::span<const PageId> pages, std::span<float> floats) const = 0;
};

}  // namespace kvfork
