#include "engine/mask_slot.h"

#include <utility>

#include "base/arithmetic.h"
#include "base/text.h"
#include "kvfork/error.h"

namespace kvfork {

MaskSlot::MaskSlot(std::size_t vocab_size, TokenMask first)
    : words_(ceil_div(vocab_size, std::size_t{32})) {
  put(std::move(first));
}

void MaskSlot::put(TokenMask mask) {
  if (const std::size_t words = mask ? mask->size() : 0; words != words_) {
    throw InputError(concat("The mask has ", words, " words, and the vocabulary needs ", words_,
                            ". Give one bit for each token."));
  }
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
