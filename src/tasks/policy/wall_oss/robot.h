#pragma once

// Which of a checkpoint's columns a robot has, and which of its actions are relative to its state.

#include <span>
#include <string>
#include <vector>

#include "tasks/policy/wall_oss/training.h"

namespace sloop::wall_oss {

class Robot {
 public:
  // A group is masked if its name starts with one of the parts. Without `composes`, relative
  // actions are left as the network gives them.
  Robot(const Training& training, const std::vector<std::string>& masked_parts, bool composes);

  // Over the padded width: 1 for a column that the robot has, else 0.
  [[nodiscard]] const std::vector<float>& state_mask() const { return state_mask_; }
  [[nodiscard]] const std::vector<float>& action_mask() const { return action_mask_; }
  [[nodiscard]] std::vector<std::string> relative_groups() const;

  // Both are in the robot's units.
  void make_absolute(std::span<double> action, std::span<const double> state) const {
    compose(action, state, false);
  }
  void make_relative(std::span<double> action, std::span<const double> state) const {
    compose(action, state, true);
  }

 private:
  struct Relative {
    ColumnGroup group;  // A position, or else a rotation in six numbers.
    int state_column = 0;
  };

  void compose(std::span<double> action, std::span<const double> state, bool undoes) const;

  std::vector<float> state_mask_;
  std::vector<float> action_mask_;
  std::vector<Relative> relatives_;
};

}  // namespace sloop::wall_oss
