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

  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver) {
    int runtime = 0;
    check(cudaRuntimeGetVersion(&runtime), "tell its runtime's version");
    throw InputError(concat("The NVIDIA driver is too old: it supports CUDA ", driver / 1000, ".",
                            driver % 1000 / 10, ", and this build needs CUDA ", runtime / 1000,
                            ". Update the driver."));
  }
  if (status != cudaErrorNoDevice) check(status, "be found");
  if (status == cudaErrorNoDevice || count == 0) {
    throw InputError(
        "The NVIDIA driver sees no card. Check CUDA_VISIBLE_DEVICES, and that a container was "
        "given its GPUs.");
  }
  return count;
}

}  // namespace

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
