#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "base/text_file.h"
#include "tasks/policy/sources.h"

namespace sloop {
namespace {

namespace fs = std::filesystem;

constexpr const char* kStatisticsFile = "norm_stats.json";

fs::path find_statistics(const fs::path& folder, const std::optional<RobotPreset>& preset) {
  const fs::path assets = folder / "assets";
  if (preset && fs::exists(assets / preset->asset / kStatisticsFile)) {
    return assets / preset->asset / kStatisticsFile;
  }
  std::vector<std::string> found;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(assets, absent)) {
    if (entry.path().filename() == kStatisticsFile) {
      found.push_back(entry.path());
    }
  }
  if (found.empty()) {
    fail("{} holds no {}; name the one from training with --norm-stats", assets.string(),
         kStatisticsFile);
  }
  if (found.size() > 1) {
    std::ranges::sort(found);
    fail("choose one of these with --norm-stats: {:.2000}", fmt::to_string(fmt::join(found, ", ")));
  }
  return found.front();
}

// Older files pad their statistics with zeros to the network's width.
Scaler read_quantiles(const Config& statistics, std::optional<int> wanted_width) {
  constexpr size_t kPaddedWidth = 32;
  constexpr double kEpsilon = 1e-6;
  std::vector<double> lows = statistics.numbers("q01");
  const std::vector<double> highs = statistics.numbers("q99");
  if (highs.size() != lows.size() || highs.size() > kMostRobotColumns) {
    statistics.refuse("q99",
                      fmt::format("must be as long as q01, and at most {}", kMostRobotColumns));
  }
  const auto least_width = static_cast<size_t>(wanted_width.value_or(1));
  while (highs.size() == kPaddedWidth && lows.size() > least_width && lows.back() == 0 &&
         highs[lows.size() - 1] == 0) {
    lows.pop_back();
  }
  std::vector<double> ranges(lows.size());
  for (size_t index = 0; index < lows.size(); ++index) {
    ranges[index] = highs[index] - lows[index] + kEpsilon;
    if (highs[index] < lows[index]) {
      statistics.refuse("q99", fmt::format("column {} is below q01", index));
    }
  }
  return Scaler::between("quantiles", lows, ranges);
}

}  // namespace

std::optional<RobotPreset> find_preset(Preset preset) {
  switch (preset) {
    case Preset::libero:
      return RobotPreset{.image_keys = {"observation/image", "observation/wrist_image"},
                         .state_keys = {"observation/state"},
                         .asset = "physical-intelligence/libero",
                         .state_width = 8,
                         .action_width = 7,
                         .horizon = 10,
                         .writes_state = false};
    case Preset::droid:
      return RobotPreset{
          .image_keys = {"observation/exterior_image_1_left", "observation/wrist_image_left"},
          .state_keys = {"observation/joint_position", "observation/gripper_position"},
          .asset = "droid",
          .state_width = 8,
          .action_width = 8,
          .horizon = 15};
    case Preset::aloha:
      return RobotPreset{
          .image_keys = {"images/cam_high", "images/cam_left_wrist", "images/cam_right_wrist"},
          .state_keys = {"state"},
          .asset = "trossen",
          .state_width = 14,
          .action_width = 14,
          .horizon = 50,
          .delta_columns = {0, 1, 2, 3, 4, 5, 7, 8, 9, 10, 11, 12}};
    case Preset::none:
      break;
  }
  return std::nullopt;
}

void take_openpi_conventions(const ContractOptions& options, Contract& contract) {
  contract.conventions = Conventions::openpi;
  if (const std::optional<RobotPreset> preset = find_preset(options.preset)) {
    contract.flow.horizon = preset->horizon;
    contract.writes_state = preset->writes_state;
    contract.delta_columns = preset->delta_columns;
    contract.adapts_aloha = options.preset == Preset::aloha;
  } else if (!options.writes_state || !options.delta_columns) {
    fail(
        "openpi's files do not say whether the state is in the prompt, or which actions are "
        "relative to it; give --preset, or both --discrete-state and --delta-columns");
  }
  if (options.early_lerobot) {
    fail("--early-lerobot is for a checkpoint that runs with LeRobot's own statistics");
  }
}

void read_openpi_statistics(const fs::path& folder, const ContractOptions& options,
                            Contract& contract) {
  const std::optional<RobotPreset> preset = find_preset(options.preset);
  const fs::path path = options.statistics_file ? fs::path(*options.statistics_file)
                                                : find_statistics(folder, preset);
  const Config statistics = Config(read_text_file(path), path).section("norm_stats");
  std::optional<int> state_width;
  std::optional<int> action_width = options.action_width;
  if (preset) {
    state_width = preset->state_width;
    action_width = action_width.value_or(preset->action_width);
  }
  contract.statistics_origin = path;
  contract.state = read_quantiles(statistics.section("state"), state_width);
  contract.actions = read_quantiles(statistics.section("actions"), action_width);
}

}  // namespace sloop
