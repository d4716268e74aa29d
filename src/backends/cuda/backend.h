#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ops/backend.h"

namespace sloop::cuda {

// "hopper" where the card and the build have sm_90a, then "portable". Throws an Error that says
// why, if there is no card that this build can use.
std::vector<std::string> kernel_sets();

std::unique_ptr<Backend> make_backend(const std::string& kernels);

}  // namespace sloop::cuda
