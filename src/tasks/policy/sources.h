#pragma once

// Where resolve_contract() gets each part. Each fills in what its source knows.

#include <filesystem>

#include "tasks/policy/contract.h"

namespace sloop {

// The cameras and the flow, from config.json.
void read_lerobot_config(const std::filesystem::path& folder, Contract& contract);
// The statistics and the other steps around the network, from the two processors' files.
void read_lerobot_processors(const std::filesystem::path& folder, Contract& contract);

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

// Takes the file that was named, or else finds it under the checkpoint's assets.
void read_openpi_statistics(const std::filesystem::path& folder, const ContractOptions& options,
                            Contract& contract);

}  // namespace sloop
