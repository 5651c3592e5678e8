#include "engine/jobs/mask_slot.h"

#include <utility>

#include "base/arithmetic.h"
#include "base/text.h"
#include "kvfork/error.h"

namespace kvfork {

void MaskSlot::check(const TokenMask& mask, std::size_t vocab_size) {
  const std::size_t needed = ceil_div(vocab_size, 32);
  if (const std::size_t words = mask ? mask->size() : 0; words != needed) {
    throw InputError(concat("The mask has ", words, " words, and the vocabulary needs ", needed,
                            ". Give one bit for each token."));
  }
}

MaskSlot::MaskSlot(std::size_t vocab_size, TokenMask first) : vocab_size_(vocab_size) {
  put(std::move(first));
}

void MaskSlot::put(TokenMask mask) {
  check(mask, vocab_size_);
  if (!std::exchange(is_open_, false)) {
    throw InputError("The row has its mask already. Poll its next token first.");
  }
  mask_ = std::move(mask);
  is_full_ = true;
}

std::span<const std::uint32_t> MaskSlot::peek() const {
  return is_full_ ? std::span(*mask_) : std::span<const std::uint32_t>();
}

void MaskSlot::use_up() {
  mask_ = nullptr;
  is_full_ = false;
}

}  // namespace kvfork
