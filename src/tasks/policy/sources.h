#pragma once

// Where a family gets the parts of its contract. Each fills in what its source knows.

#include <filesystem>
#include <set>

#include "models/config.h"
#include "tasks/policy/contract.h"

namespace sloop {

inline constexpr const char* kPolicyConfigFile = "config.json";

// Empty if the folder has none.
Config read_policy_config(const std::filesystem::path& folder);
bool is_lerobot(const Config& config);

// The cameras and the flow, but for its steps, from config.json.
void read_lerobot_config(const std::filesystem::path& folder, Contract& contract);

// What a family's preprocessor has beside the usual steps.
struct LeRobotSteps {
  const char* prompt = "";
  std::set<std::string> for_training;
  const char* without_statistics = "";  // What an error then advises.
};

// The statistics and the other steps around the network, from the two processors' files.
void read_lerobot_processors(const std::filesystem::path& folder, const LeRobotSteps& steps,
                             Contract& contract);
// For the families that write the state into the prompt.
void take_early_lerobot(const Config& config, const ContractOptions& options, Contract& contract);

// What openpi keeps in its Python configs.
struct RobotPreset {
  std::vector<std::string> image_keys;
  std::vector<std::string> state_keys;
  const char* asset = "";  // The folder of its statistics.
  int state_width = 0;
  int action_width = 0;
  int horizon = 0;
  bool writes_state = true;
  std::vector<int> delta_columns;
};

// Empty for Preset::none.
std::optional<RobotPreset> find_preset(Preset preset);

void take_openpi_conventions(const ContractOptions& options, Contract& contract);

// Takes the file that was named, or else finds it under the checkpoint's assets.
void read_openpi_statistics(const std::filesystem::path& folder, const ContractOptions& options,
                            Contract& contract);

}  // namespace sloop
