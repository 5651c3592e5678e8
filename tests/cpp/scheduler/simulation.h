#pragma once

#include <algorithm>
#include <deque>
#include <utility>
#include <vector>

#include "scheduler/scheduler.h"

namespace kvfork::testing {

using Sequences = std::vector<Sequence*>;
using Tokens = std::vector<Token>;

constexpr StepLimits worth(double work, std::size_t tile_rows = 12) {
  return {
      .work = work, .tile_rows = tile_rows, .min_rows = 3 * tile_rows, .max_rows = 44 * tile_rows};
}

inline constexpr StepLimits kRoomy = worth(1e9);

constexpr StepLimits rows(std::size_t count) {
  return {.work = 1e9, .min_rows = 1, .max_rows = count};
}

// A scheduler, and the owner of its sequences. Each grows by a token a step until its reach.
struct Simulation {
  explicit Simulation(std::size_t pages, Costs costs = {}, std::size_t max_running = 256)
      : tree(pages), scheduler(tree, costs, max_running) {}

  Sequence* add(Tokens tokens, std::uint64_t call = 0, std::size_t growth = 0,
                std::size_t partition = 0) {
    Sequence& sequence = sequences.emplace_back();
    sequence.tokens = std::move(tokens);
    sequence.reach = sequence.size() + growth;
    sequence.call = call;
    sequence.lease = Lease(partition);
    scheduler.add(sequence);
    return &sequence;
  }

  Plan step(const StepLimits& limits = kRoomy) {
    Plan plan = scheduler.plan(limits);
    scheduler.commit(plan);
    for (const Turn& turn : plan.turns) {
      Sequence& sequence = *turn.sequence;
      if (sequence.has_work()) continue;
      if (sequence.size() < sequence.reach) {
        sequence.tokens.push_back(sequence.tokens.front());
      } else {
        drop(sequence);
        finished.push_back(&sequence);
      }
    }
    return plan;
  }

  void drop(Sequence& sequence) {
    scheduler.remove(sequence);
    sequence.lease.reset();
  }

  PrefixTree tree;
  Scheduler scheduler;
  std::deque<Sequence> sequences;
  Sequences finished;
};

inline Sequences order_of(const Plan& plan) {
  Sequences order(plan.turns.size());
  std::ranges::transform(plan.turns, order.begin(), &Turn::sequence);
  return order;
}

inline std::size_t tokens_in(const Plan& plan) {
  std::size_t tokens = 0;
  for (const Turn& turn : plan.turns) tokens += turn.tokens;
  return tokens;
}

}  // namespace kvfork::testing
