#pragma once

#include <memory>
#include <span>

#include "base/thread_pool.h"
#include "kernels/kernels.h"
#include "sampler/reduction.h"

namespace kvfork {

// Answers Reductions on the host. It owns scratch memory, so each thread needs its own.
class Reducer {
 public:
  explicit Reducer(const kernels::Kernels& kernels);
  Reducer(Reducer&&) noexcept;
  Reducer& operator=(Reducer&&) noexcept;
  ~Reducer();

  // `logits` is one row, as wide as the vocabulary. `helpers`, if given, share the passes over it,
  // which changes no bit.
  Reduced reduce(std::span<const float> logits, const Reduction& reduction,
                 ThreadPool* helpers = nullptr);

 private:
  class Scratch;
  std::unique_ptr<Scratch> scratch_;
};

}  // namespace kvfork
