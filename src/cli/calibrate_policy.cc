#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "base/descriptor.h"
#include "base/error.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/policy_loading.h"
#include "tasks/policy/calibration/precision.h"

namespace sloop::cli {

void calibrate_policy(const OpenOptions& open_options, const CalibrateOptions& options) {
  // Both paths are checked before the policy loads, which may take minutes.
  const ObservationFiles observations(options.observations, options.most_observations);
  const std::filesystem::path output = std::filesystem::absolute(options.output_file);
  if (std::error_code ignored; std::filesystem::equivalent(output, options.observations, ignored) ||
                               std::filesystem::is_directory(output, ignored)) {
    fail("--out must name a file other than the observations");
  }
  if (access(output.parent_path().c_str(), W_OK) != 0) {
    fail("cannot write {}: {}", options.output_file, last_system_error());
  }

  const std::unique_ptr<Policy> policy =
      start_policy(open_options, options.contract, /*will_calibrate=*/true);
  ProgressBar bar;
  const CalibrationFile calibration = measure_ranges(*policy, observations, [&](size_t done) {
    bar.show("calibrating", static_cast<double>(done) / static_cast<double>(observations.size()));
  });
  bar.erase();

  std::ofstream file(output);
  file << calibration.text();
  file.close();
  if (!file) {
    fail("cannot write {}: {}", options.output_file, last_system_error());
  }
  const auto scales =
      std::ranges::count_if(calibration.ranges, [](const auto& range) { return range.second > 0; });
  write_result(fmt::format("wrote {}: {} scales from {} observations\n", options.output_file,
                           scales, calibration.observations));
}

}  // namespace sloop::cli
