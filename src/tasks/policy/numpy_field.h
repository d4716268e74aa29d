#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tasks/policy/observation.h"

namespace sloop {

// A NumPy array in row-major order, whose `type` is such as "<f4". An Array refers to the bytes.
// Fails, naming the key, if they do not fill the shape.
Field numpy_field(const std::string& key, std::string_view type, std::vector<int64_t> shape,
                  std::string_view bytes);

}  // namespace sloop
