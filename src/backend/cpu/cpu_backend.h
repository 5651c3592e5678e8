#pragma once

#include <cstddef>
#include <memory>

#include "backend/backend.h"
#include "base/profile.h"
#include "kernels/kernels.h"

namespace kvfork {

std::unique_ptr<Backend> make_cpu_backend(const kernels::Kernels& kernels, const Formats& formats,
                                          std::size_t threads, Profile& profile);

}  // namespace kvfork
