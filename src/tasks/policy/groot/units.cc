#include "tasks/policy/groot/units.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/ascii.h"
#include "tasks/policy/contract.h"
#include "tasks/policy/rotations.h"

namespace sloop::groot {
namespace {

constexpr int kPoseWidth = 9;

std::vector<std::string> list_of(const Config& config, const char* key) {
  return config.texts(key, config.list_size(key));
}

std::vector<std::string> group_names(const Config& modality) {
  std::vector<std::string> names = list_of(modality, "modality_keys");
  if (names.empty() || std::ssize(names) > kMostRobotColumns) {
    modality.refuse("modality_keys", fmt::format("must list 1 to {} groups", kMostRobotColumns));
  }
  return names;
}

// A list of numbers counts as one row.
std::vector<std::vector<double>> read_rows(const Config& entry, const char* kind) {
  nlohmann::json rows = nlohmann::json::parse(entry.canonical_text())[kind];
  const auto is_row = [](const nlohmann::json& row) {
    return row.is_array() && !row.empty() &&
           std::ranges::all_of(row, std::mem_fn(&nlohmann::json::is_number));
  };
  if (is_row(rows)) {
    rows = nlohmann::json::array({rows});
  }
  if (!rows.is_array() || rows.empty() || !std::ranges::all_of(rows, is_row)) {
    entry.refuse(kind, "must list numbers, or rows of them");
  }
  return rows.get<std::vector<std::vector<double>>>();
}

// Statistics that differ from one action of a chunk to the next need a row for each.
std::vector<double> read_statistic(const Config& entry, const char* kind, int horizon, int& width) {
  const std::vector<std::vector<double>> rows = read_rows(entry, kind);
  if (width == 0) {
    width = static_cast<int>(rows[0].size());
  }
  if (rows.size() > 1 && (horizon == 0 || std::ssize(rows) < horizon)) {
    entry.refuse(kind, horizon == 0
                           ? "must be one row"
                           : fmt::format("must have a row for each of {} actions", horizon));
  }
  std::vector<double> values;
  for (const std::vector<double>& row : rows) {
    if (std::ssize(row) != width || width > kMostRobotColumns) {
      entry.refuse(kind, fmt::format("its group has {} columns, and may have up to {}", width,
                                     kMostRobotColumns));
    }
    // The references hold them as floats, and so tell a column that never moved.
    for (const double value : row) {
      if (!std::isfinite(values.emplace_back(static_cast<float>(value)))) {
        entry.refuse(kind, "a value is too large");
      }
    }
  }
  return values;
}

// `kind` is "state", "action" or "relative_action". A horizon of 0 allows one row only.
Group read_group(const GroupSource& source, const Config& modality, const std::string& name,
                 const char* kind, int horizon) {
  const Config all = source.statistics.section(kind);
  if (!all.has(name.c_str())) {
    all.refuse(name.c_str(), "every group needs its statistics");
  }
  const Config entry = all.section(name.c_str());
  Group group{
      .name = name,
      .is_standard = source.uses_standard_groups &&
                     std::ranges::count(list_of(modality, "mean_std_embedding_keys"), name) > 0};
  std::pair kinds("min", "max");
  if (group.is_standard) {
    kinds = {"mean", "std"};
  } else if (source.uses_percentiles && horizon == 0) {
    kinds = {"q01", "q99"};
  }
  group.lows = read_statistic(entry, kinds.first, horizon, group.width);
  group.highs = read_statistic(entry, kinds.second, horizon, group.width);
  if (group.lows.size() != group.highs.size()) {
    entry.refuse(kinds.second, fmt::format("must have the shape of {}", kinds.first));
  }
  return group;
}

void read_basis(const Config& config, std::span<const Group> state, Group& group) {
  const std::string type = lower_case(config.text("type"));
  const std::string format = lower_case(config.text("format", "default"));
  if (type == "non_eef") {
    group.basis = Basis::values;
  } else if (type == "eef" && (format == "xyz_rot6d" || format == "xyz+rot6d") &&
             group.width == kPoseWidth) {
    group.basis = Basis::pose;
  } else {
    config.refuse(
        type == "eef" ? "format" : "type",
        "relative actions are implemented as NON_EEF, and as EEF in XYZ_ROT6D's 9 columns");
  }
  const std::string name = config.has("state_key") ? config.text("state_key") : group.name;
  const auto found = std::ranges::find(state, name, &Group::name);
  if (found == state.end() || found->width != group.width) {
    config.refuse("state_key",
                  fmt::format("the state needs a group {} of {} columns", name, group.width));
  }
  group.basis_column = total_width({state.begin(), found});
}

}  // namespace

int total_width(std::span<const Group> groups) {
  return std::transform_reduce(groups.begin(), groups.end(), 0, std::plus(),
                               std::mem_fn(&Group::width));
}

std::vector<Group> read_state_groups(const GroupSource& source) {
  const Config modality = source.modalities.section("state");
  std::vector<Group> groups;
  for (const std::string& name : group_names(modality)) {
    groups.push_back(read_group(source, modality, name, "state", 0));
  }
  return groups;
}

std::vector<Group> read_action_groups(const GroupSource& source, int horizon) {
  const Config modality = source.modalities.section("action");
  const std::vector<std::string> names = group_names(modality);
  const std::vector<Config> configs = modality.sections("action_configs");
  if (!configs.empty() && configs.size() != names.size()) {
    modality.refuse("action_configs", fmt::format("there are {} groups", names.size()));
  }
  const std::vector<Group> state = read_state_groups(source);
  std::vector<Group> groups;
  for (size_t index = 0; index < names.size(); ++index) {
    const std::string kind = configs.empty() ? "absolute" : lower_case(configs[index].text("rep"));
    // The last are steps that the robot's own controller adds up.
    if (kind != "absolute" && kind != "relative" && kind != "delta") {
      configs[index].refuse("rep", "must be ABSOLUTE, RELATIVE or DELTA");
    }
    if (kind == "relative" && source.uses_relative_actions) {
      groups.push_back(read_group(source, modality, names[index], "relative_action", horizon));
      read_basis(configs[index], state, groups.back());
    } else {
      groups.push_back(read_group(source, modality, names[index], "action", 0));
    }
  }
  return groups;
}

bool Units::has_relative_actions() const {
  return std::ranges::any_of(actions,
                             [](const Group& group) { return group.basis != Basis::none; });
}

std::vector<double> Units::normalize_state(std::span<const double> values) const {
  std::vector<double> normalized;
  for (const Group& group : state) {
    for (int column = 0; column < group.width; ++column) {
      const double value = values[normalized.size()];
      const double low = group.lows[column];
      const double high = group.highs[column];
      if (group.is_standard) {
        normalized.push_back(high == 0 ? value : (value - low) / high);
      } else {
        const double scaled = high == low ? 0 : 2 * (value - low) / (high - low) - 1;
        normalized.push_back(clips_state ? std::clamp(scaled, -1.0, 1.0) : scaled);
      }
    }
  }
  return normalized;
}

std::vector<double> Units::restore_action(int row, std::span<const float> normalized,
                                          std::span<const double> values) const {
  std::vector<double> action;
  for (const Group& group : actions) {
    const int first = std::ssize(group.lows) == group.width ? 0 : row * group.width;
    for (int column = 0; column < group.width; ++column) {
      double value = normalized[action.size()];
      const double low = group.lows[first + column];
      const double high = group.highs[first + column];
      if (!group.is_standard) {
        value =
            std::lerp(low, high, ((clips_actions ? std::clamp(value, -1.0, 1.0) : value) + 1) / 2);
      } else if (high != 0) {
        value = value * high + low;
      }
      action.push_back(group.basis == Basis::values ? value + values[group.basis_column + column]
                                                    : value);
    }
    if (group.basis == Basis::pose) {
      compose_poses(values.subspan(group.basis_column).first<kPoseWidth>(),
                    std::span(action).last<kPoseWidth>());
    }
  }
  if (libero_gripper) {
    double& gripper = action[*libero_gripper];
    gripper = gripper == 0.5 ? 0 : std::copysign(1.0, 0.5 - gripper);
  }
  return action;
}

}  // namespace sloop::groot
