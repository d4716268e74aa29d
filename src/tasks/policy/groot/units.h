#pragma once

// Between a robot's units and GR00T's. Its state and its actions are named groups of columns, each
// with statistics of its own.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "models/config.h"

namespace sloop::groot {

// What an action is relative to.
enum class Basis : uint8_t {
  none,
  values,  // Columns of the state, which are added.
  pose,    // A position and a rotation in the state, which it continues.
};

struct Group {
  std::string name;
  int width = 0;
  bool is_standard = false;  // The two below are then the mean and the deviation.
  // What becomes -1 and what becomes 1: one row, or else one for each action of a chunk.
  std::vector<double> lows;
  std::vector<double> highs;
  Basis basis = Basis::none;
  int basis_column = 0;  // The first, in the state.
};

int total_width(std::span<const Group> groups);

// Which statistics count. `modalities` and `statistics` are those of one embodiment.
struct GroupSource {
  Config modalities;
  Config statistics;
  bool uses_percentiles = false;
  bool uses_relative_actions = false;
  bool uses_standard_groups = false;  // LeRobot trains those as it does any other.
};

std::vector<Group> read_state_groups(const GroupSource& source);
std::vector<Group> read_action_groups(const GroupSource& source, int horizon);

struct Units {
  std::vector<Group> state;
  std::vector<Group> actions;
  bool clips_state = true;
  bool clips_actions = true;
  // It is trained as 0 for closed and 1 for open, where LIBERO's simulator takes 1 and -1.
  std::optional<int> libero_gripper;

  [[nodiscard]] bool has_relative_actions() const;
  [[nodiscard]] std::vector<double> normalize_state(std::span<const double> values) const;
  // That row of a chunk, in all the groups' columns.
  [[nodiscard]] std::vector<double> restore_action(int row, std::span<const float> normalized,
                                                   std::span<const double> values) const;
};

}  // namespace sloop::groot
