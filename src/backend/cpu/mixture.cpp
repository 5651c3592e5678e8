#include "backend/cpu/mixture.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <span>
#include <utility>

namespace kvfork::cpu {
namespace {

constexpr float kNoMerit = -std::numeric_limits<float>::infinity();

// Puts the indices of the `count` greatest merits first in `order`. Ties go to the lower index.
void rank(std::span<const float> merits, std::size_t count, std::vector<std::size_t>& order) {
  order.resize(merits.size());
  std::iota(order.begin(), order.end(), 0);
  std::partial_sort(order.data(), order.data() + count, order.data() + order.size(),
                    [&](std::size_t a, std::size_t b) {
                      return merits[a] > merits[b] || (merits[a] == merits[b] && a < b);
                    });
}

}  // namespace

Mixture::Mixture(const Context& context, Product& product)
    : context_(context), product_(&product), workspaces_(context.pool.size()) {}

void Mixture::run(const Rows& router_logits, const Rows& in, const NormWeights* norm,
                  const Experts& experts, Rows& out) {
  const std::size_t chosen = experts.routing.chosen;
  constexpr std::size_t kRoutingCost = 32;  // An expert, in elements of plain work.
  choices_.resize(in.rows() * chosen);
  if (norm != nullptr) normalised_.reshape(in.rows(), in.width());
  context_.for_rows(in.rows(), kRoutingCost * experts.up.size() + in.width(),
                    [&](std::size_t row, std::size_t end, std::size_t thread) {
                      for (; row < end; ++row) {
                        route(router_logits[row], experts, workspaces_[thread],
                              &choices_[row * chosen]);
                        if (norm != nullptr)
                          norm->apply(context_.kernels, in[row], normalised_[row]);
                      }
                    });
  assign_slots(experts);
  const Rows& inputs = norm != nullptr ? normalised_ : in;
  product_->run([&](std::size_t slot) { return inputs[sources_[slot]]; }, nullptr, up_groups_,
                inside_);
  product_->run([&](std::size_t slot) { return inside_[slot]; }, nullptr, down_groups_, results_);

  out.reshape(in.rows(), results_.width());
  context_.for_rows(
      in.rows(), chosen * out.width(), [&](std::size_t row, std::size_t end, std::size_t) {
        for (; row < end; ++row) {
          std::fill_n(out[row], out.width(), 0.0F);
          for (const Choice& choice : std::span(choices_).subspan(row * chosen, chosen)) {
            context_.kernels.combine(Combination::kAdd, out[row], results_[choice.slot],
                                     choice.weight, out.width());
          }
        }
      });
}

void Mixture::route(const float* logits, const Experts& experts, Workspace& workspace,
                    Choice* out) const {
  const Routing& routing = experts.routing;
  const std::size_t count = experts.up.size();
  auto& [weights, merits, group_merits, order] = workspace;
  weights.resize(count);
  merits.assign(logits, logits + count);
  float mass = 1;
  if (routing.sigmoid_bias.empty()) {
    const float peak = context_.kernels.max(logits, count);
    mass = context_.kernels.exp_sum(logits, count, peak, 1, weights.data());
  }
  for (std::size_t i = 0; i < routing.sigmoid_bias.size(); ++i) {
    weights[i] = portable_sigmoid(logits[i]);
    merits[i] = weights[i] + routing.sigmoid_bias[i];
  }
  // A NaN has no place in an order. Its row fails all the same, as its weights are NaN too.
  std::ranges::replace_if(merits, [](float merit) { return std::isnan(merit); }, kNoMerit);

  if (routing.chosen_groups < routing.groups) {
    const std::size_t size = count / routing.groups;
    group_merits.clear();
    for (std::size_t first = 0; first < count; first += size) {
      rank(std::span(merits).subspan(first, size), 2, order);
      group_merits.push_back(merits[first + order[0]] + merits[first + order[1]]);
    }
    rank(group_merits, routing.chosen_groups, order);
    for (const std::size_t group : std::span(order).subspan(routing.chosen_groups)) {
      std::fill_n(&merits[group * size], size, kNoMerit);
    }
  }

  rank(merits, routing.chosen, order);
  order.resize(routing.chosen);
  std::ranges::sort(order);
  if (routing.renormalises) {
    mass = 1e-20F;  // Sigmoids may all be zero.
    for (const std::size_t expert : order) mass += weights[expert];
  }
  for (const std::size_t expert : order) {
    const float scale = routing.scales.empty() ? 1 : routing.scales[expert];
    *out++ = {.expert = expert, .weight = weights[expert] / mass * scale};
  }
}

void Mixture::assign_slots(const Experts& experts) {
  next_slots_.assign(experts.up.size(), 0);
  for (const Choice& choice : choices_) ++next_slots_[choice.expert];
  up_groups_.clear();
  down_groups_.clear();
  for (std::size_t expert = 0, first = 0; expert < next_slots_.size(); ++expert) {
    const std::size_t rows = std::exchange(next_slots_[expert], first);
    if (rows == 0) continue;
    up_groups_.push_back({static_cast<const PackedMatrix*>(experts.up[expert].get()), rows});
    down_groups_.push_back({static_cast<const PackedMatrix*>(experts.down[expert].get()), rows});
    first += rows;
  }
  sources_.resize(choices_.size());
  for (std::size_t i = 0; i < choices_.size(); ++i) {
    choices_[i].slot = next_slots_[choices_[i].expert]++;
    sources_[choices_[i].slot] = i / experts.routing.chosen;
  }
}

}  // namespace kvfork::cpu
