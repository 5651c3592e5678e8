#include "engine/load/gpus.h"

#include "kvfork/error.h"

#ifdef KVFORK_CUDA

#include <map>
#include <mutex>
#include <utility>

#include "backend/cpu/cpu_backend.h"
#include "backend/cuda/cuda_backend.h"
#include "backend/self_check.h"
#include "base/text.h"
#include "kernels/dispatch.h"

namespace kvfork {
namespace {

// What the self-check found wrong. It runs once in a process, for each card and set of formats.
std::string fault_of(cuda::Card card, const Formats& formats) {
  static std::mutex mutex;
  static std::map<std::pair<int, Formats>, bool> has_passed;
  const std::scoped_lock lock(mutex);
  bool& passed = has_passed[{card.index, formats}];
  if (passed) return {};

  card.multiprocessors = 1;  // So that small inputs reach the largest tiles.
  Profile unused;
  const std::string fault = self_check(
      [&] { return make_cuda_backend(card, formats); },
      [&] { return make_cpu_backend(kernels::selected(), formats, 1, unused); }, formats);
  passed = fault.empty();
  return fault;
}

cuda::Card usable_card(std::size_t index) {
  const std::vector<cuda::Card> cards = cuda::find_cards();
  if (index >= cards.size()) {
    throw InputError(
        concat("There is no card ", index, ": the indices run from 0 to ", cards.size() - 1, "."));
  }
  const cuda::Card& card = cards[index];
  if (!card.problem.empty()) throw InputError(card.problem);
  return card;
}

}  // namespace

std::vector<Device> list_gpus() {
  std::vector<Device> gpus;
  for (const cuda::Card& card : cuda::find_cards()) {
    gpus.push_back({.name = concat("cuda:", card.index),
                    .description = concat(card.model, ", ", format_bytes(card.memory)),
                    .problem = card.problem});
  }
  return gpus;
}

std::string driver_problem() { return cuda::driver_problem(); }

std::unique_ptr<Backend> open_gpu(std::size_t index, const Formats& formats,
                                  const Features& needed) {
  const cuda::Card card = usable_card(index);
  for (const Feature feature : needed) {
    if (!cuda_supports(feature))
      throw InputError(concat("The CUDA backend lacks ", name_of(feature), "."));
  }
  if (const std::string fault = fault_of(card, formats); !fault.empty()) {
    throw InputError(concat("The ", card.model, " failed kvfork's self-check: it gave ", fault,
                            ". Please report this, with the output of kvfork info."));
  }
  return make_cuda_backend(card, formats);
}

}  // namespace kvfork

#else

namespace kvfork {
namespace {

constexpr const char* kNotBuilt =
    "This build of kvfork has no CUDA backend. For one, install it from source with KVFORK_CUDA=1 "
    "set.";

}  // namespace

std::vector<Device> list_gpus() { throw InputError(kNotBuilt); }

std::string driver_problem() { return {}; }

std::unique_ptr<Backend> open_gpu(std::size_t /*index*/, const Formats& /*formats*/,
                                  const Features& /*needed*/) {
  throw InputError(kNotBuilt);
}

}  // namespace kvfork

#endif
