#pragma once

#include <cstddef>
#include <functional>

namespace sloop {

// Called before each matrix, and at the end. It cancels the load by throwing.
using LoadProgress = std::function<void(size_t loaded_bytes, size_t total_bytes)>;

}  // namespace sloop
