#pragma once

#include <vector>

#include "base/model_files.h"

namespace sloop {

// The little about a quantised checkpoint that its tensors do not show. Which matrices are
// quantised, and how, is taken from the tensors, because published lists of them are often wrong.
struct QuantizationConfig {
  bool is_stated = false;  // A checkpoint that says nothing may still hold quantised tensors.
  // The sizes of groups and blocks. They matter where the last one of a row or column is partial.
  std::vector<int> tile_sizes = {128};
  int gptq_zero_offset = 1;
};

// Fails for a method that Sloop cannot read, so that no weights need be downloaded to find out.
QuantizationConfig read_quantization_config(const ModelFiles& files);

}  // namespace sloop
