// A backend, driven as the engine drives it. Activations are opaque, so numbers go in as rows of
// a lookup table, and come out as final hidden states.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "base/profile.h"
#include "conformance/harness/reference.h"
#include "conformance/harness/table.h"
#include "conformance/harness/target.h"

namespace kvfork::testing {

// States as floats, a row for each token: [layers, kv_heads, head_dim] or [hidden_size].
struct States {
  Table keys;
  Table values;
  Table hidden;

  bool operator==(const States&) const = default;
};

class Rig {
 public:
  static constexpr std::size_t kPages = 64;

  // The shape's element is the backend's to choose.
  Rig(const Target& target, StateShape shape, std::size_t pages = kPages);
  // For operations that store no keys.
  Rig(const Target& target, std::size_t hidden_size) : Rig(target, {1, 1, 2, hidden_size}) {}

  Backend* operator->() const { return backend_.get(); }
  const StateShape& shape() const { return shape_; }

  // What these make lives as long as the rig.
  const Matrix& pack(const MatrixSource& source);
  // Embeds token t as exactly row t.
  const Matrix& lookup(const Table& rows);
  Activations& activations();

  std::unique_ptr<const Norm> make_norm(const reference::NormWeights& norm);
  // Ends the forward pass with a norm that changes no bit, and so hides no error of scale. That
  // holds for numbers from 2^-86 to 2^27.
  void finish_unchanged(Activations& hidden);

  // One chunk, in which row r is token r, on the pages 0, 1, 2 and so on.
  Batch straight_batch(std::size_t rows, std::size_t position = 0) const;

  struct Outcome {
    Table hidden;  // Of each row, but empty for a transient row that is not its chunk's last.
    std::vector<Reduced> answers;
    std::vector<std::size_t> failed_chunks;
  };
  // One step. `forward` does what lies between begin() and head().
  Outcome step(const Batch& batch, const std::function<void()>& forward,
               const Matrix* head = nullptr);

  // Of `count` tokens, in a step that runs no row.
  std::vector<float> logits(const Matrix& head, std::size_t count, std::span<const float> hidden);

  // Its keys and values are such as the pages can hold.
  States random_states(Dice& dice, std::size_t tokens, float spread = 1) const;
  void import_states(const States& states, PageId page, std::size_t slot);
  States export_states(PageId page, std::size_t slot, std::size_t count) const;

 private:
  Profile profile_;
  std::unique_ptr<Backend> backend_;
  StateShape shape_;
  std::vector<PageId> page_ids_;
  std::vector<std::unique_ptr<const Matrix>> matrices_;
  std::vector<std::unique_ptr<Activations>> activations_;
  std::unique_ptr<const Norm> identity_;
  const Matrix* unused_head_ = nullptr;
};

}  // namespace kvfork::testing
