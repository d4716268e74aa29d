#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace sloop {

// MatrixSource::importance of each matrix, in the order of the build. Empty where none is known.
using ModelImportance = std::vector<std::vector<float>>;

// What running a text through a model has shown. By default, nothing.
struct Calibration {
  std::string text;
  size_t tokens = 0;  // Those that were run.
  ModelImportance importance;
};

}  // namespace sloop
