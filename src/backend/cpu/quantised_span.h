// Moves one column's `count` weights into and out of a span of a panel (kernels/layout.h).
#pragma once

#include <cstddef>

#include "tensor/quantised.h"

namespace kvfork::cpu {

void put_span(const Quantisation& format, const Span& span, std::size_t count, std::byte* lines,
              std::size_t lane);
Span get_span(const Quantisation& format, const std::byte* lines, std::size_t lane,
              std::size_t count);

}  // namespace kvfork::cpu
