#pragma once

// Finds and checks the tensors that together hold a quantised matrix of a safetensors checkpoint.

#include <string>

#include "weights/matrix_source.h"
#include "weights/quantization_config.h"
#include "weights/safetensors_folder.h"

namespace sloop {

// The tensor that holds the values or codes of `name`. If none does, `name` itself.
std::string find_codes(const SafetensorsFolder& tensors, const std::string& name);

// `name` is the matrix's name when it is not quantised. Of the data, it reads only scalars and the
// lists of the columns' groups.
MatrixPart describe_quantized(const SafetensorsFolder& tensors, const QuantizationConfig& config,
                              const std::string& name, int rows, int columns);

}  // namespace sloop
