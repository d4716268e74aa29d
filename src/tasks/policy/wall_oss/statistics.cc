#include "tasks/policy/wall_oss/statistics.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.h"
#include "base/mapped_file.h"
#include "base/printable.h"
#include "base/text_file.h"
#include "weights/torch_file.h"

namespace sloop::wall_oss {
namespace {

using TorchTensors = std::map<std::string, TorchTensor>;

Scaler padded_scaler(const char* kind, std::vector<double> lows, std::vector<double> ranges,
                     const ColumnLayout& layout, const std::string& origin) {
  const auto width = std::ssize(lows);
  if (std::ssize(ranges) != width || (width != layout.width && width != layout.padded_width)) {
    fail("{} has statistics of {} and {} columns, but config.yml lays out {}", origin, width,
         ranges.size(), layout.width);
  }
  for (int column = 0; column < width; ++column) {
    if (!std::isfinite(lows[column] + ranges[column]) || ranges[column] < 0) {
      fail("{} has a least value of {} and a range of {} in column {}", origin, lows[column],
           ranges[column], column);
    }
  }
  lows.resize(layout.padded_width, -1);
  ranges.resize(layout.padded_width, 2);
  return Scaler::between(kind, lows, ranges);
}

Statistics read_quantiles(const std::string& path, const Training& training) {
  const Config features = Config(read_text_file(path), path).section("norm_stats");
  const auto read = [&](const char* feature, const ColumnLayout& layout) {
    const std::vector<double> lows = features.section(feature).numbers("q01");
    std::vector<double> ranges = features.section(feature).numbers("q99");
    for (size_t column = 0; column < std::min(lows.size(), ranges.size()); ++column) {
      ranges[column] -= lows[column];
    }
    return padded_scaler("quantiles", lows, ranges, layout, fmt::format("{}: {}", path, feature));
  };
  return {.origin = path,
          .state = read("observation.state", training.state),
          .actions = read("action", training.actions)};
}

// The tensors are "min.NAME" and "delta.NAME" for each data set of the training.
std::string choose_data_set(const TorchTensors& tensors, const std::string& origin,
                            const std::optional<std::string>& stated) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : tensors) {
    if (name.starts_with("min.")) {
      names.push_back(name.substr(name.find('.') + 1));
    }
  }
  if (stated ? std::ranges::count(names, *stated) == 0 : names.size() != 1) {
    std::ranges::transform(names, names.begin(), printable);
    fail("name the robot's statistics with --embodiment; {} has {:.4000}", origin,
         names.empty() ? "none" : fmt::format("{}", fmt::join(names, ", ")));
  }
  return stated.value_or(names[0]);
}

Statistics read_normalizers(const std::filesystem::path& folder, const Training& training,
                            std::optional<std::string> data_set) {
  const auto read = [&](const char* file, const ColumnLayout& layout) {
    const std::string path = folder / file;
    const TorchTensors tensors = read_torch_file(MappedFile(path).text(), path);
    data_set = choose_data_set(tensors, path, data_set);
    const auto row = [&](const char* kind) {
      const auto found = tensors.find(kind + *data_set);
      if (found == tensors.end() || found->second.shape.size() != 1) {
        fail("{} must hold {} as one row", path, printable(kind + *data_set));
      }
      return found->second.values;
    };
    return padded_scaler("min_max", row("min."), row("delta."), layout, path);
  };
  Statistics statistics{.state = read("normalizer_propri.pth", training.state),
                        .actions = read("normalizer_action.pth", training.actions)};
  statistics.embodiment = *data_set;
  statistics.origin =
      fmt::format("{} in {}", printable(*data_set), (folder / "normalizer_*.pth").string());
  return statistics;
}

}  // namespace

Statistics read_statistics(const std::filesystem::path& folder, const Training& training,
                           const ContractOptions& options) {
  const std::string quantiles = options.statistics_file.value_or(folder / "norm_stats.json");
  if (!folder.empty() && !options.statistics_file && !std::filesystem::exists(quantiles)) {
    return read_normalizers(folder, training, options.embodiment);
  }
  if (options.embodiment) {
    fail("--embodiment chooses among the statistics in .pth files, which are not in use");
  }
  if (!folder.empty() || options.statistics_file) {
    return read_quantiles(quantiles, training);
  }
  return {.origin = "random weights",
          .state = Scaler::identity(training.state.padded_width),
          .actions = Scaler::identity(training.actions.padded_width)};
}

}  // namespace sloop::wall_oss
