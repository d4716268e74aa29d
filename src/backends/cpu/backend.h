#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ops/backend.h"

namespace sloop::cpu {

// The kernel sets that this processor runs, the fastest first.
std::vector<std::string> kernel_sets();

// `threads` counts the caller's. 0: one for each physical core that the process may use.
std::unique_ptr<Backend> make_backend(const std::string& kernels, int threads);

}  // namespace sloop::cpu
