#pragma once

// A policy of any family in 8 bits.

#include <filesystem>
#include <functional>
#include <memory>

#include "tasks/policy/calibration/file.h"
#include "tasks/policy/calibration/observation_files.h"
#include "tasks/policy/family.h"

namespace sloop {

struct PrecisionOptions {
  Precision precision = Precision::bf16;
  std::filesystem::path calibration;  // For FP8. Empty: each row has a scale of its own.
  bool will_calibrate = false;        // In place of the other two.
};

// As open_policy(). Fails for a calibration of other weights.
std::unique_ptr<Policy> open_in_precision(std::unique_ptr<Backend> backend, PolicyOptions options,
                                          const PrecisionOptions& wanted);

// Runs each observation through a loaded policy that was opened to calibrate. `progress` gets how
// many are done.
CalibrationFile measure_ranges(Policy& policy, const ObservationFiles& observations,
                               const std::function<void(size_t)>& progress);

}  // namespace sloop
