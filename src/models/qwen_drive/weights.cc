#include "models/qwen_drive/weights.h"

#include <algorithm>
#include <iterator>

namespace sloop::qwen_drive {

DriveWeights::DriveWeights(const std::filesystem::path& model, const std::filesystem::path& planner)
    : model_(model),
      planner_(planner),
      has_prefix_(planner_.has(std::string(kPlannerPrefix) + "out_proj.weight")) {}

std::pair<const WeightSource&, std::string> DriveWeights::locate(const std::string& name) const {
  if (!name.starts_with(kPlannerPrefix)) {
    return {model_, name};
  }
  return {planner_, name.substr(has_prefix_ ? 0 : kPlannerPrefix.size())};
}

bool DriveWeights::has(const std::string& name) const {
  const auto [source, stored] = locate(name);
  return source.has(stored);
}

MatrixPart DriveWeights::matrix(const std::string& name, int rows, int columns) const {
  const auto [source, stored] = locate(name);
  return source.matrix(stored, rows, columns);
}

std::vector<float> DriveWeights::values(const std::string& name, const Shape& shape,
                                        Distribution random) const {
  const auto [source, stored] = locate(name);
  return source.values(stored, shape, random);
}

std::vector<std::filesystem::path> DriveWeights::files() const {
  std::vector<std::filesystem::path> all = model_.files();
  std::ranges::copy(planner_.files(), std::back_inserter(all));
  return all;
}

void DriveWeights::drop_pages() const {
  model_.drop_pages();
  planner_.drop_pages();
}

}  // namespace sloop::qwen_drive
