#pragma once

#include <filesystem>
#include <functional>
#include <memory>

#include "weights/package/manifest.h"
#include "weights/quantization_config.h"
#include "weights/weight_source.h"

namespace sloop::package {

// Is told the fraction that is done.
using Progress = std::function<void(double)>;

// Checks the manifest and the header of the weights, and reads none of the data.
std::unique_ptr<WeightSource> open_weights(const std::filesystem::path& folder,
                                           QuantizationConfig quantization);

// Reads every byte of the package, and fails at the first file that is not as it was written.
Manifest verify(const std::filesystem::path& folder, const Progress& progress);

}  // namespace sloop::package
