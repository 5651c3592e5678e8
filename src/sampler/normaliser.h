// Sums over the model's raw distribution.
#pragma once

#include <optional>
#include <vector>

#include "kernels/kernels.h"
#include "sampler/reduction.h"
#include "sampler/sliced_row.h"

namespace kvfork {

// Depends on the logits and the code path alone. Gives nothing if a logit is not finite, or if
// those of a slice are so large that the sum of their squares is not. `slice_masses` is scratch
// memory.
std::optional<Normaliser> normalise(const kernels::Kernels& kernels, const SlicedRow& logits,
                                    std::vector<float>& slice_masses);

// log(sum(exp(logit - peak))), for logits that are known to be finite.
float log_sum(const kernels::Kernels& kernels, const SlicedRow& logits);

// In nats. `normaliser` is that of `logits`.
float entropy(const kernels::Kernels& kernels, const SlicedRow& logits, Normaliser normaliser);

}  // namespace kvfork
