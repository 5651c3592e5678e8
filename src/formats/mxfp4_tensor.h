#pragma once

#include <memory>
#include <string>

#include "formats/file_tensor.h"

namespace kvfork {

// The matrices that gpt-oss's safetensors keep as NAME_blocks, [..., groups, 16] bytes of codes,
// and NAME_scales, [..., groups] exponents. Null if the two are not of that form.
std::shared_ptr<const TensorSource> join_mxfp4(std::string name,
                                               std::shared_ptr<const FileTensor> blocks,
                                               std::shared_ptr<const FileTensor> scales);

}  // namespace kvfork
