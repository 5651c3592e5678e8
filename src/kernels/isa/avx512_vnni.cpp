#include "kernels/isa/avx512_vnni.h"
#include "kernels/generic/table.h"
#include "kernels/isa/tables.h"

namespace kvfork::kernels {
namespace {

struct Avx512Vnni : Avx512VnniBase<Avx512Vnni> {};

}  // namespace

constinit const Int8Kernels kAvx512VnniKernels = make_int8_kernels<Avx512Vnni>();

}  // namespace kvfork::kernels
