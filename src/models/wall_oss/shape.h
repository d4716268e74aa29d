#pragma once

#include <array>
#include <vector>

#include "models/blocks/rope.h"
#include "models/qwen_vision/windowed_network.h"

namespace sloop::wall_oss {

// From config.json. It refuses the options that are not implemented.
struct NetworkShape {
  explicit NetworkShape(const Config& config);

  static Config published_config();

  struct Expert {
    int hidden = 0;
    int mlp_width = 0;
  };

  qwen_vision::WindowedConfig vision;
  int layers = 0;
  std::array<Expert, 2> experts;  // Of the prompt's rows, and of the actions'.
  AttentionGeometry heads;
  RopeTable rope;
  NormStyle norm_style;
  int vocabulary = 0;  // The config's is often stale, so the table's takes its place.
  int state_outputs = 0;
  bool takes_masks = true;  // Beside the state and the actions.
  bool has_causal_actions = false;
  bool predicts_end = false;  // Of the flow, and not its velocity.
};

// What the robot and its training add. A column that the robot lacks has 0 in a mask, else 1.
struct RobotShape {
  int state_columns = 0;  // That the network takes as a vector. 0: the prompt spells them.
  std::vector<float> action_mask;
  std::vector<float> resting_actions;  // Where the masked columns flow to.
  int steps = 0;
  double travel = 0;  // The time at the flow's end; it starts at 0.

  [[nodiscard]] int action_columns() const { return static_cast<int>(action_mask.size()); }
};

}  // namespace sloop::wall_oss
