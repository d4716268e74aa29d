#include "tasks/policy/calibration/precision.h"

#include <utility>

#include "base/error.h"
#include "base/printable.h"
#include "tasks/policy/registry.h"

namespace sloop {

std::unique_ptr<Policy> open_in_precision(std::unique_ptr<Backend> backend, PolicyOptions options,
                                          const PrecisionOptions& wanted) {
  if (!wanted.calibration.empty() && wanted.precision != Precision::fp8) {
    fail("--calibration is for --precision fp8; {} needs none", name_of(wanted.precision));
  }
  if (wanted.precision != Precision::bf16 &&
      options.format.value_or(WeightFormat::bf16) != WeightFormat::bf16) {
    fail("--precision {} decides the weights' format, so leave out --weights",
         name_of(wanted.precision));
  }
  std::optional<CalibrationFile> file;
  if (wanted.will_calibrate) {
    backend->follow(std::make_shared<PrecisionPlan>(PrecisionPlan::measuring()));
  } else if (!wanted.calibration.empty()) {
    file = CalibrationFile::read(wanted.calibration);
    backend->follow(std::make_shared<PrecisionPlan>(file->ranges, file->exact_shapes));
  } else if (wanted.precision != Precision::bf16) {
    backend->follow(std::make_shared<PrecisionPlan>(wanted.precision));
  }

  const std::string name = options.model;
  std::unique_ptr<Policy> policy = open_policy(std::move(backend), std::move(options));
  if (file && (file->family != policy->info().family ||
               file->weights_checksum != weights_checksum(policy->weights()))) {
    fail("{} was calibrated for other weights (of the family {}) than those of {}",
         wanted.calibration.string(), printable(file->family), name);
  }
  return policy;
}

CalibrationFile measure_ranges(Policy& policy, const ObservationFiles& observations,
                               const std::function<void(size_t)>& progress) {
  for (size_t index = 0; index < observations.size(); ++index) {
    observations.visit(index, policy.contract().image_keys, [&](const Observation& observation) {
      Episode episode = policy.begin_episode();
      policy.infer(observation, episode);
    });
    progress(index + 1);
  }
  return {.family = policy.info().family,
          .weights_checksum = weights_checksum(policy.weights()),
          .observations = observations.size(),
          .ranges = policy.backend().precision_plan()->measured_ranges(policy.backend())};
}

}  // namespace sloop
