#include "tasks/policy/contract.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/printable.h"
#include "tasks/policy/sources.h"

namespace sloop {
namespace {

// Cameras go by position, so an order that the names contradict would give wrong actions.
void check_camera_order(const std::vector<std::string>& trained,
                        const std::vector<std::string>& chosen) {
  std::vector<ptrdiff_t> places;
  for (const std::string& key : chosen) {
    if (const auto place = std::ranges::find(trained, key); place != trained.end()) {
      places.push_back(place - trained.begin());
    }
  }
  const auto wrists = [](const std::vector<std::string>& keys) {
    std::vector<char> found;  // With bool, libstdc++'s is_permutation reads a dead reference.
    for (const std::string& key : keys) {
      found.push_back(key.find("wrist") != std::string::npos);
    }
    return found;
  };
  const bool moves_a_wrist = wrists(trained) != wrists(chosen) &&
                             std::ranges::is_permutation(wrists(trained), wrists(chosen));
  if (!std::ranges::is_sorted(places) || moves_a_wrist) {
    fail("the cameras {} are in another order than the training's, {}; set it with --image-keys",
         printable(fmt::to_string(fmt::join(chosen, ", "))),
         printable(fmt::to_string(fmt::join(trained, ", "))));
  }
}

}  // namespace

void apply_contract_options(const ContractOptions& options, Contract& contract) {
  const std::vector<std::string> trained_cameras = contract.image_keys;
  if (options.preset != Preset::none || !options.state_keys.empty()) {
    contract.state_widths.clear();
  }
  if (const std::optional<RobotPreset> preset = find_preset(options.preset)) {
    contract.image_keys = preset->image_keys;
    contract.state_keys = preset->state_keys;
    if (contract.state.width() != preset->state_width) {
      fail("the preset's robot has a state of {} values, but that of {} has {}",
           preset->state_width, contract.statistics_origin, contract.state.width());
    }
    if (!options.action_width && contract.actions.width() != preset->action_width) {
      fail("the preset's robot has actions of {} columns, but those of {} have {}",
           preset->action_width, contract.statistics_origin, contract.actions.width());
    }
  }
  if (!options.image_keys.empty()) {
    contract.image_keys = options.image_keys;
  }
  check_camera_order(trained_cameras, contract.image_keys);
  if (!options.state_keys.empty()) {
    contract.state_keys = options.state_keys;
  }
  contract.prompt_key = options.prompt_key.value_or(contract.prompt_key);
  contract.writes_state = options.writes_state.value_or(contract.writes_state);
  contract.delta_columns = options.delta_columns.value_or(contract.delta_columns);
  contract.flow.views = static_cast<int>(contract.image_keys.size());
  contract.flow.horizon = options.horizon.value_or(contract.flow.horizon);
  contract.flow.steps = options.steps.value_or(contract.flow.steps);
  contract.overlap = options.overlap;
  contract.executed_rows = options.executed_rows;
}

void check_contract(const Contract& contract, const ContractOptions& options) {
  if (contract.image_keys.empty() || contract.state_keys.empty()) {
    fail(
        "the checkpoint does not name its cameras and state; give --preset, or --image-keys and "
        "--state-key");
  }
  if (contract.flow.views > kMostViews) {
    fail("{} cameras are over the limit of {}", contract.flow.views, kMostViews);
  }
  if (contract.flow.horizon == 0) {
    fail(
        "the checkpoint does not say how many actions a chunk has; give --preset or "
        "--action-horizon");
  }
  if (options.action_width.value_or(contract.actions.width()) != contract.actions.width()) {
    fail("--action-dim is {}, but the actions of {} have {} columns", *options.action_width,
         contract.statistics_origin, contract.actions.width());
  }
  if (contract.adapts_aloha && contract.actions.width() != contract.state.width()) {
    fail("ALOHA's actions have {} columns, not {}", contract.state.width(),
         contract.actions.width());
  }
  const int shared_columns = std::min(contract.state.width(), contract.actions.width());
  std::set<int> seen;
  for (const int column : contract.delta_columns) {
    if (column < 0 || column >= shared_columns || !seen.insert(column).second) {
      fail(
          "the relative column {} is named twice, or is not among the {} that state and actions "
          "share",
          column, shared_columns);
    }
  }
  if (options.embodiment && contract.embodiment.empty()) {
    fail("--embodiment is for a policy that knows several robots by name");
  }
  if (contract.executed_rows && contract.overlap == Overlap::off) {
    fail("--executed-actions has a meaning only with --overlap");
  }
}

Contract made_up_contract(ContractOptions options, Contract usual) {
  if (options.statistics_file) {
    fail("--norm-stats is for trained weights");
  }
  if (options.preset == Preset::none) {
    options.preset = Preset::libero;
  }
  const RobotPreset robot = find_preset(options.preset).value();
  Contract contract = std::move(usual);
  contract.statistics_origin = "random weights";
  contract.state = Scaler::identity(robot.state_width);
  contract.actions = Scaler::identity(options.action_width.value_or(robot.action_width));
  if (contract.conventions == Conventions::openpi) {
    take_openpi_conventions(options, contract);
  }
  apply_contract_options(options, contract);
  check_contract(contract, options);
  return contract;
}

}  // namespace sloop
