#pragma once

// What config.yml, the settings of a WALL-OSS training run, says about its inputs.

#include <filesystem>
#include <string>
#include <vector>

#include "models/config.h"

namespace sloop::wall_oss {

// Named columns of the state or the actions, such as "left_gripper".
struct ColumnGroup {
  std::string name;  // Without "follow_" or "master_".
  int first = 0;
  int width = 0;
};

struct ColumnLayout {
  std::vector<ColumnGroup> groups;
  int width = 0;  // Of the groups.
  int padded_width = 0;
};

struct Training {
  // An empty folder gives the published sizes. The tower makes a token of `block` pixels a side.
  static Training read(const std::filesystem::path& folder, const Config& config, int block);

  // The longer side that a camera's frames are first resized to. 0: they are not.
  [[nodiscard]] int long_edge(const std::string& camera) const;

  ColumnLayout state;
  ColumnLayout actions;
  int horizon = 0;
  double travel = 0;  // The flow's last time.
  int steps = 0;
  bool writes_state = false;
  int state_bins = 0;
  // Whether the system turn describes the robot, and what it then says.
  bool describes_robot = false;
  bool says_relative = false;
  // The keys of its data set and the cameras that they stand for, if it names them.
  std::vector<std::string> image_keys;
  std::vector<std::string> cameras;
  std::string state_key;
  Config long_edges;
  int least_pixels = 0;
  int most_pixels = 0;
};

}  // namespace sloop::wall_oss
