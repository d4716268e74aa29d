#include "tasks/policy/contract.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/json_file.h"
#include "tasks/policy/sources.h"

namespace sloop {
namespace {

namespace fs = std::filesystem;

constexpr const char* kConfigFile = "config.json";

bool is_lerobot(const Config& config) {
  return config.has("type") && config.mentions("input_features");
}

// openpi's training writes no config at all.
Config read_policy_config(const fs::path& folder) {
  const fs::path path = folder / kConfigFile;
  return {fs::exists(path) ? read_text_file(path) : "{}", path};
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

void take_options(const ContractOptions& options, Contract& contract) {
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
  if (contract.executed_rows && contract.overlap == Overlap::off) {
    fail("--executed-actions has a meaning only with --overlap");
  }
}

}  // namespace

bool is_policy(const ModelFiles& files) {
  if (!files.has(kConfigFile)) {
    return files.has("assets") && (files.has("model.safetensors") || files.has("params"));
  }
  const Config config(files.read(kConfigFile), files.origin(kConfigFile));
  return !config.has("model_type") && (is_lerobot(config) || config.has("paligemma_variant"));
}

Contract resolve_contract(const fs::path& folder, const ContractOptions& options) {
  if (fs::exists(folder / "params") && !SafetensorsFolder::is_in(folder)) {
    fail("{} is a JAX checkpoint; convert it with openpi's convert_jax_model_to_pytorch.py",
         folder.string());
  }
  const Config config = read_policy_config(folder);
  Contract contract;
  if (is_lerobot(config)) {
    read_lerobot_config(folder, contract);
  }
  if (is_lerobot(config) && !options.statistics_file) {
    read_lerobot_processors(folder, contract);
    if (options.early_lerobot) {
      contract.conventions = Conventions::early_lerobot;
      contract.padded_state_width = config.integer("max_state_dim", {1, kMostRobotColumns}, 32);
    }
  } else {
    read_openpi_statistics(folder, options, contract);
    take_openpi_conventions(options, contract);
    contract.flow.horizon =
        config.integer("action_horizon", {1, kMostHorizon}, contract.flow.horizon);
  }
  take_options(options, contract);
  check_contract(contract, options);
  return contract;
}

Contract made_up_contract(ContractOptions options) {
  if (options.statistics_file) {
    fail("--norm-stats is for trained weights");
  }
  if (options.preset == Preset::none) {
    options.preset = Preset::libero;
  }
  const RobotPreset robot = find_preset(options.preset).value();
  Contract contract{.statistics_origin = "random weights",
                    .state = Scaler::identity(robot.state_width),
                    .actions = Scaler::identity(options.action_width.value_or(robot.action_width))};
  take_openpi_conventions(options, contract);
  take_options(options, contract);
  check_contract(contract, options);
  return contract;
}

}  // namespace sloop
