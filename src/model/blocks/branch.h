#pragma once

#include "model/block.h"
#include "model/loader.h"

namespace kvfork {

// sum += norm(out(in)), by way of `spare`. With no norm, `out` must have Output::kResidual.
inline void add_branch(const Pass& pass, const Activations& in, const Linear& out, const Norm* norm,
                       Activations& spare, Activations& sum) {
  pass.backend.project(in, nullptr, *out.matrix, norm != nullptr ? spare : sum);
  if (norm == nullptr) return;
  pass.extensions().normalise({spare}, *norm, /*group=*/0);
  pass.extensions().combine(Combination::kAdd, {sum}, {spare}, 1);
}

}  // namespace kvfork
