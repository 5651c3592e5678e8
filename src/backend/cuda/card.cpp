#include "backend/cuda/card.h"

#include "backend/cuda/runtime.h"
#include "base/text.h"
#include "kvfork/error.h"

namespace kvfork::cuda {
namespace {

// The first with bfloat16 tensor cores and asynchronous copies.
constexpr int kOldestCapability = 80;

int count_cards() {
  if (is_forked()) throw InputError(kForkedRefusal);
  int driver = 0;
  check(cudaDriverGetVersion(&driver), "tell its driver's version");
  if (driver == 0) throw InputError("No NVIDIA driver was found. Install one.");

  if (const std::string problem = driver_problem(); !problem.empty()) throw InputError(problem);

  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaErrorNoDevice) check(status, "be found");
  if (status == cudaErrorNoDevice || count == 0) {
    throw InputError(
        "The NVIDIA driver sees no card. Check CUDA_VISIBLE_DEVICES, and that a container was "
        "given its GPUs.");
  }
  return count;
}

}  // namespace

std::string driver_problem() {
  // A driver runs any toolkit of its own major version.
  constexpr int kNeeded = CUDART_VERSION / 1000;
  int driver = 0;
  if (is_forked() || cudaDriverGetVersion(&driver) != cudaSuccess) return {};
  if (driver == 0 || driver / 1000 >= kNeeded) return {};
  return concat("The NVIDIA driver is too old: it supports CUDA ", driver / 1000, ".",
                driver % 1000 / 10, ", and this build needs CUDA ", kNeeded, ". Update the driver",
                driver / 1000 == 12 ? ", or install kvfork again with KVFORK_CUDA=1 set and "
                                      "CUDACXX naming the nvcc of CUDA 12."
                                    : ".");
}

std::vector<Card> find_cards() {
  std::vector<Card> cards;
  for (int index = 0, count = count_cards(); index < count; ++index) {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, index), "describe itself");
    Card card{.index = index,
              .model = properties.name,
              .capability = 10 * properties.major + properties.minor,
              .multiprocessors = static_cast<std::size_t>(properties.multiProcessorCount),
              .memory = properties.totalGlobalMem};
    if (card.capability < kOldestCapability) {
      card.problem = concat("The ", card.model, " is too old: its compute capability is ",
                            properties.major, ".", properties.minor, ", and kvfork needs 8.0.");
    }
    cards.push_back(std::move(card));
  }
  return cards;
}

}  // namespace kvfork::cuda
