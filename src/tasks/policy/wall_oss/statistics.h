#pragma once

#include <filesystem>
#include <string>

#include "tasks/policy/contract.h"
#include "tasks/policy/wall_oss/training.h"

namespace sloop::wall_oss {

// Both have their layout's padded width. A column beyond a file's own is left as it is.
struct Statistics {
  std::string origin;
  std::string embodiment;  // Empty unless they were chosen by name.
  Scaler state;
  Scaler actions;
};

// From --norm-stats, or else the folder's norm_stats.json, or else its two .pth files. For an
// empty folder they change nothing.
Statistics read_statistics(const std::filesystem::path& folder, const Training& training,
                           const ContractOptions& options);

}  // namespace sloop::wall_oss
