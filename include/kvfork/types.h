// Small value types that the whole interface shares.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace kvfork {

using Token = std::int32_t;

// Stands at a position that was made from a vector or imported keys, not from a token.
inline constexpr Token kNoToken = -1;

// Log-probabilities are natural logs of the model's raw distribution.
struct TokenLogprob {
  Token token = 0;
  float logprob = 0;

  bool operator==(const TokenLogprob&) const = default;
};

struct Progress {
  std::size_t done = 0;
  std::size_t total = 0;
};

// A blocking call runs its watcher on the calling thread, several times a second. A watcher that
// throws cancels the call, and its exception reaches the caller.
using Watcher = std::function<void(Progress)>;

}  // namespace kvfork
