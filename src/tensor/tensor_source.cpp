#include "tensor/tensor_source.h"

#include "base/text.h"
#include "kvfork/error.h"

namespace kvfork {

void throw_not_finite(const TensorSource& tensor) {
  throw ModelError(concat("The tensor ", tensor.name(), " holds a NaN or an infinity. The ",
                          "checkpoint is damaged or its training diverged; get another copy."));
}

}  // namespace kvfork
