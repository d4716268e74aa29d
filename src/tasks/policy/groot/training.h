#pragma once

// What the small files of a GR00T checkpoint say, in either layout.

#include <span>
#include <string>

#include "tasks/policy/family.h"
#include "tasks/policy/groot/images.h"
#include "tasks/policy/groot/units.h"

namespace sloop::groot {

inline constexpr const char* kPublishedBackbone = "nvidia/Cosmos-Reason2-2B";
inline constexpr const char* kLiberoEmbodiment = "libero_sim";
inline constexpr int kMostHistory = 8;

struct Training {
  // Takes the flow's settings from NVIDIA's config.json.
  explicit Training(const Config& network_config);

  Config network;
  // Before the user's options. Of its scalers only the widths count.
  Contract contract;
  int longest_horizon = 0;  // The actions of a chunk that were trained.
  int robot = 0;            // The embodiment's place among the network's.
  double ramp_rate = 0;     // Of real-time chunking.
  Units units;
  ImageSteps images;
  int history = 1;  // Frames of each camera.
  bool simplifies_task = true;
};

Training read_nvidia_layout(const PolicySource& source);
Training read_lerobot_layout(const PolicySource& source);

// The column of the group "gripper". Fails unless there is one, of one column.
int find_gripper(std::span<const Group> actions);

// The folder of a model that a checkpoint names. Empty if that is the `published` one, whose config
// Sloop knows, by its hub name or by a path on the machine that trained.
std::filesystem::path find_named_model(const PolicySource& source, const std::string& name,
                                       std::string_view published);

}  // namespace sloop::groot
