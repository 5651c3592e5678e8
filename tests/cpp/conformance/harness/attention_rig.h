// Sequences that grow, part and branch on a backend's pages, as the cache would arrange them. Each
// step is checked against a reference that knows only each sequence's own positions, and no pages.
#pragma once

#include <cstddef>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "conformance/harness/rig.h"

namespace kvfork::testing {

struct AttentionShape {
  std::size_t heads = 4;
  std::size_t kv_heads = 2;
  std::size_t head_dim = 16;
  bool rope = true;
  bool head_norms = false;
  std::vector<std::size_t> windows = {0};  // Of each layer.
  // The layer whose outputs become the hidden states. Every layer's keys and values are checked.
  std::size_t watched_layer = 0;
  std::size_t unrotated = 0;  // The last numbers of each head, which RoPE leaves alone.

  std::size_t qkv_width() const { return (heads + 2 * kv_heads) * head_dim; }
};

class AttentionRig {
 public:
  struct Position {
    Table qkv;                  // [layers, qkv_width()], or empty if it was imported.
    reference::Estimates keys;  // As stored: [layers, kv_heads, head_dim]
    reference::Estimates values;
    std::vector<float> hidden;
  };

  struct Sequence {
    std::vector<std::shared_ptr<Position>> positions;
    std::vector<PageId> pages;
    bool shares_last_page = false;  // It must copy that page before it writes.
  };

  struct RowBits {
    Bits hidden;  // Empty for a transient row that is not its chunk's last.
    Bits logits;  // A few, made from the hidden state.
  };

  // What attend() is given, [tokens][layers, qkv_width()].
  using Tokens = std::vector<Table>;

  AttentionRig(const Target& target, AttentionShape shape, Dice& dice);

  Rig& rig() { return rig_; }

  // A third of the queries are zero. These weigh all that they see alike, so that one position too
  // many or too few shows among hundreds, in any format.
  Tokens tokens(std::size_t count);

  // Its first `imported` positions are random states, which cost no attention.
  Sequence& start(std::size_t imported = 0);
  Sequence& fork(const Sequence& from, std::size_t length);

  // These add a chunk to the next step.
  void extend(Sequence& sequence, const Tokens& tokens);
  void extend(Sequence& sequence, std::size_t count) { extend(sequence, tokens(count)); }
  void branch(const Sequence& sequence, std::size_t position, const Tokens& tokens);
  void branch(const Sequence& sequence, std::size_t position, std::size_t count) {
    branch(sequence, position, tokens(count));
  }

  // Runs the chunks, and checks their outputs and all that their pages hold.
  std::vector<RowBits> step();
  // Runs the chunks, drops their positions as the engine would, and returns those that failed.
  std::vector<std::size_t> failing_step();

 private:
  struct Pending {
    const Sequence* sequence = nullptr;
    Sequence* extended = nullptr;                      // Null if the chunk is transient.
    std::vector<std::shared_ptr<Position>> positions;  // Up to its last row.
    std::size_t count = 0;
    std::optional<PageCopy> copy;
    std::vector<float> transient_hidden;
  };

  PageId take_page();
  Pending& add_chunk(const Sequence& sequence, std::size_t position, const Tokens& tokens);
  reference::Estimates encode(std::span<const float> qkv, std::size_t head, std::size_t position,
                              const reference::NormWeights& norm) const;
  Rig::Outcome run(Table& logits);
  reference::Estimates expected_output(const Pending& chunk, std::size_t position) const;
  void expect_stored(const Sequence& sequence) const;

  AttentionShape shape_;
  Dice* dice_;
  Rig rig_;
  reference::NormWeights query_norm_;
  reference::NormWeights key_norm_;
  std::vector<Attention> layers_;
  const Matrix* head_ = nullptr;
  Activations* qkv_ = &rig_.activations();
  Activations* watched_ = &rig_.activations();
  Activations* unwatched_ = &rig_.activations();

  std::vector<PageId> free_pages_;
  std::deque<Sequence> sequences_;
  std::vector<Pending> pending_;
};

}  // namespace kvfork::testing
