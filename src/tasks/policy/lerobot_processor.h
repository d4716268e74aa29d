#pragma once

// The parts of LeRobot's two files of steps that all its families have in common.

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "models/config.h"

namespace sloop {

// One of the two files. A step that is not `known` may change anything, and so is refused.
class LeRobotProcessor {
 public:
  // `advice` ends the error where statistics are missing.
  LeRobotProcessor(const std::filesystem::path& folder, const char* name,
                   const std::set<std::string>& known, const char* advice);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] bool has(const char* step) const { return steps_.contains(step); }
  void require(const char* step) const;
  // Empty if there is no such step.
  [[nodiscard]] Config settings(const char* step) const;
  // One row of the step's file of statistics, such as the "mean" of "action".
  [[nodiscard]] std::vector<double> statistic(const char* step, const char* feature,
                                              const char* kind) const;

 private:
  std::filesystem::path path_;
  const char* advice_;
  std::map<std::string, Config> steps_;
};

// The columns that the generic steps make relative to the state.
std::vector<int> read_delta_columns(const LeRobotProcessor& before, const LeRobotProcessor& after,
                                    int width);

// Clients send the names from before the renaming.
void undo_renaming(const Config& renames, std::vector<std::string>& keys);

// Of a feature in config.json.
int declared_width(const Config& features, const char* name);

}  // namespace sloop
