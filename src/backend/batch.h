// One step's share of the forest, as plain data. Each token is a row of the step's products.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "base/page.h"
#include "kvfork/types.h"
#include "sampler/reduction.h"

namespace kvfork {

// Consecutive rows that continue one sequence. Each attends to the sequence up to itself.
struct Chunk {
  std::size_t row = 0;
  std::size_t position = 0;  // Of its first row.
  std::size_t count = 0;
  // The sequence's pages. They may hold slots that earlier chunks of this batch are filling.
  std::span<const PageId> pages;
  // Made before the chunk's own states are stored, and after those of earlier chunks are.
  std::optional<PageCopy> copy;
  // If set, the chunk is transient: it reads the pages before `position` but stores nothing in
  // them, and its keys last for this step alone. The last row's hidden state is written here.
  float* transient_hidden = nullptr;
  // Its slots are filled already. It runs again only to bring a recurrent state up to date.
  bool is_replay = false;

  bool is_transient() const { return transient_hidden != nullptr; }
};

// One sequence's recurrent state, on its way through that sequence's chunks.
struct Scan {
  // The rows that the state takes in. There may be none.
  std::size_t row = 0;
  std::size_t position = 0;
  std::size_t count = 0;
  // Its transient chunks, by ascending position. Each starts from the state as the scan passes.
  std::size_t first_candidate = 0;
  std::size_t candidates = 0;
  // The snapshots before and after those rows. They may be the same. Before position 0 there is
  // none.
  std::span<const PageId> from;
  std::span<const PageId> to;
};

// A token, or an input vector of the model's width.
using RowInput = std::variant<Token, const float*>;

// A final hidden state to project onto the vocabulary, and what to make of the logits.
struct HeadRow {
  struct Cached {
    PageId page = 0;
    std::size_t slot = 0;
  };
  struct InBatch {
    std::size_t row = 0;
  };

  std::variant<Cached, InBatch, const float*> hidden;
  Reduction reduction;
};

// Rows of the residual stream that are wanted, as they are after `depth` layers.
struct Tap {
  std::size_t depth = 0;
  std::size_t row = 0;
  std::span<float> out;  // Whole rows.
};

// A cached token's final hidden state that is wanted.
struct HiddenRead {
  HeadRow::Cached hidden;
  float* out = nullptr;
};

struct Batch {
  std::vector<RowInput> inputs;
  std::vector<Chunk> chunks;  // In row order, covering every row.
  std::vector<Scan> scans;    // In a hybrid, covering every chunk.
  std::vector<HeadRow> head_rows;
  std::vector<Tap> taps;
  std::vector<HiddenRead> hidden_reads;

  std::size_t rows() const { return inputs.size(); }
  std::span<const Chunk> candidates_of(const Scan& scan) const {
    return std::span(chunks).subspan(scan.first_candidate, scan.candidates);
  }

  void clear() {
    inputs.clear();
    chunks.clear();
    scans.clear();
    head_rows.clear();
    taps.clear();
    hidden_reads.clear();
  }
};

}  // namespace kvfork
