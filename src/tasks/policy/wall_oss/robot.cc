#include "tasks/policy/wall_oss/robot.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "base/printable.h"
#include "tasks/policy/rotations.h"

namespace sloop::wall_oss {
namespace {

constexpr std::string_view kRelativeSuffix = "_relative";
constexpr int kRotationColumns = 6;

std::vector<float> mask_of(const ColumnLayout& layout, const std::vector<std::string>& parts) {
  std::vector<float> mask(layout.padded_width);
  for (const ColumnGroup& group : layout.groups) {
    const auto covers = [&](const std::string& part) { return group.name.starts_with(part); };
    std::fill_n(&mask[group.first], group.width, std::ranges::any_of(parts, covers) ? 0.0F : 1.0F);
  }
  if (std::ranges::count(mask, 1.0F) == 0) {
    fail("--masked-parts leaves no column");
  }
  return mask;
}

void check_masked_parts(const Training& training, const std::vector<std::string>& parts) {
  std::vector<std::string> names;
  for (const ColumnLayout* layout : {&training.state, &training.actions}) {
    std::ranges::transform(layout->groups, std::back_inserter(names), &ColumnGroup::name);
  }
  for (const std::string& part : parts) {
    const auto begins = [&](const std::string& name) { return name.starts_with(part); };
    if (std::ranges::none_of(names, begins)) {
      std::ranges::transform(names, names.begin(), printable);
      fail("no group of columns begins with {}; they are {:.2000}", printable(part),
           fmt::format("{}", fmt::join(names, ", ")));
    }
  }
}

// rows = rows * state, or times its inverse.
void turn(std::span<double, kRotationColumns> rows, const Rotation& state, bool undoes) {
  const Rotation change = read_rotation(rows);
  for (size_t index = 0; index < rows.size(); ++index) {
    const size_t column = index % 3;
    rows[index] = 0;
    for (size_t inner = 0; inner < 3; ++inner) {
      rows[index] +=
          change[index / 3][inner] * (undoes ? state[column][inner] : state[inner][column]);
    }
  }
}

}  // namespace

Robot::Robot(const Training& training, const std::vector<std::string>& masked_parts, bool composes)
    : state_mask_(mask_of(training.state, masked_parts)),
      action_mask_(mask_of(training.actions, masked_parts)) {
  check_masked_parts(training, masked_parts);
  for (const ColumnGroup& group : training.actions.groups) {
    if (!composes || !group.name.ends_with(kRelativeSuffix) || action_mask_[group.first] == 0) {
      continue;
    }
    const std::string name = group.name.substr(0, group.name.size() - kRelativeSuffix.size());
    const auto origin = std::ranges::find(training.state.groups, name, &ColumnGroup::name);
    const bool is_known = (name.ends_with("cartesian_pos") && group.width == 3) ||
                          (name.ends_with("rotation_6D") && group.width == kRotationColumns);
    if (!is_known || origin == training.state.groups.end() || origin->width != group.width) {
      fail(
          "the actions {} are not a position or a 6D rotation that the state has too; with "
          "--delta-columns none, all relative actions are returned as they are",
          printable(group.name));
    }
    relatives_.push_back({group, origin->first});
  }
}

std::vector<std::string> Robot::relative_groups() const {
  std::vector<std::string> names(relatives_.size());
  std::ranges::transform(relatives_, names.begin(),
                         [](const Relative& relative) { return relative.group.name; });
  return names;
}

void Robot::compose(std::span<double> action, std::span<const double> state, bool undoes) const {
  for (const auto& [group, state_column] : relatives_) {
    const std::span<double> values = action.subspan(group.first, group.width);
    const std::span<const double> origin = state.subspan(state_column, group.width);
    if (group.width == kRotationColumns) {
      turn(values.first<kRotationColumns>(), read_rotation(origin.first<kRotationColumns>()),
           undoes);
      continue;
    }
    for (int column = 0; column < group.width; ++column) {
      values[column] += undoes ? -origin[column] : origin[column];
    }
  }
}

}  // namespace sloop::wall_oss
