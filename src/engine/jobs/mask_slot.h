#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include "kvfork/generation.h"

namespace kvfork {

// Passes a guided request's masks, one a token, from its caller into a step that is already
// running. The two take turns: the slot opens only once the token drawn under its last mask has
// been read.
class MaskSlot {
 public:
  // Throws unless the mask fits the vocabulary, as the constructor and put() do.
  static void check(const TokenMask& mask, std::size_t vocab_size);

  MaskSlot(std::size_t vocab_size, TokenMask first);

  // For the caller, under the loop's mutex. put() throws unless the slot is open.
  void open() { is_open_ = true; }
  void put(TokenMask mask);

  // For the step thread, with no lock. The mask is empty if it has not come.
  std::span<const std::uint32_t> peek() const;
  void use_up();

 private:
  std::size_t vocab_size_;
  bool is_open_ = true;
  TokenMask mask_;  // The step thread's while the slot is full.
  std::atomic<bool> is_full_ = false;
};

}  // namespace kvfork
