#include "backend/cpu/scanner.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace kvfork::cpu {

Scanner::Scanner(const Context& context, Pages& pages)
    : context_(context),
      pages_(&pages),
      zeros_(SnapshotLayout::largest_strip(pages.shape().recurrent)),
      trials_(context.pool.size()) {}

void Scanner::begin(const Batch& batch) {
  batch_ = &batch;
  origins_.resize(batch.scans.empty() ? 0 : batch.rows());
  for (const Scan& scan : batch.scans) {
    pages_->use_for_snapshot(scan.to);
    const auto link = [&](std::size_t row, std::size_t count, std::size_t position) {
      std::size_t parent =
          position == scan.position ? kInState : scan.row + position - scan.position - 1;
      for (const std::size_t end = row + count; row < end; parent = row++) {
        origins_[row] = {&scan, parent};
      }
    };
    link(scan.row, scan.count, scan.position);
    for (const Chunk& chunk : batch.candidates_of(scan)) {
      link(chunk.row, chunk.count, chunk.position);
    }
  }
}

const float* Scanner::source(const Scan& scan, const Strip& strip) const {
  return scan.from.empty() ? reinterpret_cast<const float*>(zeros_.data())
                           : pages_->strip(scan.from, strip);
}

template <typename Visit>
void Scanner::for_strips(const Part& part, std::size_t cost, const Visit& visit) const {
  const std::size_t strips = part.strips.size();
  context_.for_rows(batch_->scans.size() * strips, cost,
                    [&](std::size_t task, std::size_t end, std::size_t thread) {
                      for (; task < end; ++task) {
                        visit(batch_->scans[task / strips], part.strips[task % strips], thread);
                      }
                    });
}

// The state is the inputs of the last tokens, the oldest first.
void Scanner::convolve(const Rows& in, std::size_t first, const Convolution& convolution,
                       Rows& out) {
  const Part& part = pages_->snapshot_layout().parts()[convolution.part];
  out.reshape(in.rows(), part.columns);
  context_.for_rows(in.rows(), 4 * part.columns,
                    [&](std::size_t row, std::size_t end, std::size_t) {
                      for (; row < end; ++row) convolve_row(in, first, convolution, row, out[row]);
                    });
  for_strips(part, part.strip_floats(), [&](const Scan& scan, const Strip& strip, std::size_t) {
    for (std::size_t i = 0; i < part.rows && scan.count > 0; ++i) {
      const std::size_t later = i + scan.count;
      const float* input = later < part.rows
                               ? source(scan, strip) + later * part.stride
                               : in[scan.row + later - part.rows] + first + strip.column;
      std::copy_n(input, strip.columns, pages_->strip(scan.to, strip) + i * part.stride);
    }
  });
}

void Scanner::convolve_row(const Rows& in, std::size_t first, const Convolution& convolution,
                           std::size_t row, float* out) const {
  const Part& part = pages_->snapshot_layout().parts()[convolution.part];
  const std::size_t taps = part.rows + 1;
  for (const Strip& strip : part.strips) {
    std::array<const float*, Convolution::kMaxTaps> inputs;
    std::size_t tap = taps;
    for (std::size_t at = row; tap > 0 && at != kInState; at = origins_[at].parent) {
      inputs[--tap] = in[at] + first + strip.column;
    }
    for (std::size_t kept = part.rows; tap > 0;) {
      inputs[--tap] = source(*origins_[row].scan, strip) + --kept * part.stride;
    }
    context_.kernels.convolve({.inputs = inputs.data(),
                               .taps = taps,
                               .channels = strip.columns,
                               .weights = &convolution.weights[strip.column],
                               .weights_stride = part.columns,
                               .bias = &convolution.bias[strip.column],
                               .has_silu = convolution.has_silu,
                               .out = out + strip.column});
  }
}

void Scanner::recur(const Rows& qkv, const Rows& gates, const Recurrence& recurrence, Rows& out) {
  const Part& part = pages_->snapshot_layout().parts()[recurrence.part];
  out.reshape(qkv.rows(), part.heads * part.columns);
  kernels::Gates* const opened = gates_.reserve(qkv.rows() * part.heads);
  constexpr std::size_t kGateCost = 256;  // In elements of plain work.
  context_.for_rows(qkv.rows(), kGateCost * part.heads,
                    [&](std::size_t row, std::size_t end, std::size_t) {
                      for (; row < end; ++row) {
                        open_gates(qkv[row], gates[row], recurrence, opened + row * part.heads);
                      }
                    });

  const std::size_t cost = ceil_div(qkv.rows(), batch_->scans.size()) * part.strip_floats();
  for_strips(part, cost, [&](const Scan& scan, const Strip& strip, std::size_t thread) {
    const float* state = source(scan, strip);
    const auto take = [&](std::size_t row, std::size_t tokens, float* to) {
      const std::size_t key = recurrence.key_head_of(strip.head, part.heads) * part.rows;
      const std::size_t value = strip.head * part.columns + strip.column;
      context_.kernels.scan({.from = state,
                             .to = to,
                             .state_stride = part.stride,
                             .key_dim = part.rows,
                             .columns = strip.columns,
                             .erases = recurrence.betas.has_value(),
                             .tokens = tokens,
                             .queries = qkv[row] + recurrence.queries + key,
                             .keys = qkv[row] + recurrence.keys + key,
                             .values = qkv[row] + recurrence.values + value,
                             .stride = qkv.stride(),
                             .gates = opened + row * part.heads + strip.head,
                             .gates_stride = part.heads,
                             .out = out[row] + value,
                             .out_stride = out.stride()});
    };
    std::size_t done = 0;
    const auto advance_to = [&](std::size_t count) {
      if (count == done) return;
      float* const to = pages_->strip(scan.to, strip);
      take(scan.row + done, count - done, to);
      state = to;
      done = count;
    };
    for (const Chunk& chunk : batch_->candidates_of(scan)) {
      advance_to(chunk.position - scan.position);
      take(chunk.row, chunk.count,
           chunk.count > 1 ? trials_[thread].reserve(part.strip_floats()) : nullptr);
    }
    advance_to(scan.count);
  });
}

void Scanner::open_gates(const float* qkv, const float* gates, const Recurrence& recurrence,
                         kernels::Gates* out) const {
  const Part& part = pages_->snapshot_layout().parts()[recurrence.part];
  float overlap = 0;
  for (std::size_t head = 0; head < part.heads; ++head) {
    const std::size_t key_head = recurrence.key_head_of(head, part.heads);
    if (head == 0 || key_head != recurrence.key_head_of(head - 1, part.heads)) {
      const float* const own = qkv + key_head * part.rows;
      overlap = context_.kernels.dot(own + recurrence.keys, own + recurrence.queries, part.rows);
    }
    // In double, so that every C library agrees on the floats.
    const double x = gates[recurrence.steps + head] + recurrence.step_bias[head];
    const auto softplus = static_cast<float>(x > 20 ? x : std::log1p(std::exp(x)));
    const float step = std::clamp(softplus, recurrence.least_step, recurrence.most_step);
    out[head] = {
        .decay = static_cast<float>(std::exp(-double{step} * recurrence.decay_rates[head])),
        .write = recurrence.betas ? portable_sigmoid(gates[*recurrence.betas + head]) : step,
        .overlap = overlap,
        .skip = recurrence.skips.empty() ? 0 : recurrence.skips[head]};
  }
}

}  // namespace kvfork::cpu
