// Gives every test that goes through the code paths one more, "amxstandin".
#include "kernels/dispatch.h"

namespace kvfork::kernels {

extern const FloatKernels kStandInBf16Kernels;
extern const Int8Kernels kStandInInt8Kernels;

namespace {

[[maybe_unused]] const bool kIsAdded = [] {
  Kernels path = *supported().front();
  if (supported().size() == 1) return false;  // It takes a fused multiply-add.
  path.name = "amxstandin";
  path.bfloat16 = kStandInBf16Kernels;
  path.int8 = kStandInInt8Kernels;
  add_stand_in(path);
  return true;
}();

}  // namespace
}  // namespace kvfork::kernels
