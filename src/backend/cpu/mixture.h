#pragma once

#include <cstddef>
#include <vector>

#include "backend/cpu/context.h"
#include "backend/cpu/product.h"

namespace kvfork::cpu {

// A layer of experts. Each (row, chosen expert) has a slot, and the slots of an expert are
// neighbours, so that one pass over its weights serves them all.
class Mixture {
 public:
  Mixture(const Context& context, Product& product);

  void run(const Rows& router_logits, const Rows& in, const NormWeights* norm,
           const Experts& experts, Rows& out);

 private:
  struct Choice {
    std::size_t expert = 0;
    std::size_t slot = 0;
    float weight = 0;
  };
  struct alignas(64) Workspace {
    std::vector<float> weights;  // Of every expert,
    std::vector<float> merits;   // and what they are chosen by.
    std::vector<float> group_merits;
    std::vector<std::size_t> order;
  };

  void route(const float* logits, const Experts& experts, Workspace& workspace, Choice* out) const;
  void assign_slots(const Experts& experts);

  Context context_;
  Product* product_;
  std::vector<Workspace> workspaces_;
  std::vector<Choice> choices_;          // [rows][chosen], by ascending expert
  std::vector<std::size_t> next_slots_;  // By expert.
  std::vector<std::size_t> sources_;     // Each slot's row.
  std::vector<Product::Group> up_groups_;
  std::vector<Product::Group> down_groups_;
  Rows normalised_;  // Once for all of a row's experts.
  Rows inside_;
  Rows results_;
};

}  // namespace kvfork::cpu
