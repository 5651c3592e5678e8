#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "backend/cuda/kernels/reduce.h"
#include "sampler/reduction.h"

namespace kvfork::cuda {

// Reductions, flattened into the few arrays that the card is sent.
class Questions {
 public:
  explicit Questions(std::size_t vocab_size) : vocab_size_(vocab_size) {}

  void add(const Reduction& reduction);

  std::vector<Question> questions;
  std::vector<std::uint32_t> words;
  std::vector<Edit> edits;
  // The room that the answers need.
  std::size_t chosen_logits = 0;
  std::size_t top_ranks = 0;

 private:
  Range add_tokens(std::span<const Token> tokens);
  Range add_allowed(const Draw& draw);
  Range add_edits(const Draw& draw);
  DrawSettings add_draw(const Draw& draw);

  std::size_t vocab_size_;
  // Many rows name the very same list.
  std::map<std::pair<const Token*, std::size_t>, Range> lists_;
  std::vector<std::size_t> edit_ends_;  // By token: one past the index of its latest edit.
};

}  // namespace kvfork::cuda
