#include "tasks/policy/calibration/file.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json_file.h"
#include "base/mapped_file.h"
#include "base/printable.h"
#include "weights/package/checksum.h"

namespace sloop {
namespace {

constexpr const char* kCalibrationFormat = "sloop calibration";
constexpr int kCalibrationVersion = 2;

std::string file_checksum(const std::filesystem::path& path) {
  constexpr size_t kPieceBytes = size_t{64} << 20;
  const MappedFile file(path);
  package::Checksum checksum;
  for (size_t first = 0; first < file.size(); first += kPieceBytes) {
    checksum.add(file.bytes().subspan(first, std::min(kPieceBytes, file.size() - first)));
    file.drop_pages();
  }
  return checksum.digits();
}

}  // namespace

CalibrationFile CalibrationFile::read(const std::filesystem::path& path) {
  const nlohmann::json json = read_json_file(path);
  if (!json.contains("format") || json["format"] != kCalibrationFormat) {
    fail("{} was not written by sloop calibrate", path.string());
  }
  CalibrationFile file;
  try {
    const int64_t version = json.at("version");
    if (version < 1 || version > kCalibrationVersion) {
      fail("{} has format version {}, and this Sloop reads 1 to {}", path.string(), version,
           kCalibrationVersion);
    }
    if (version > 1) {
      json.at("shapes_in_bf16").get_to(file.exact_shapes);
    }
    json.at("family").get_to(file.family);
    json.at("weights_checksum").get_to(file.weights_checksum);
    json.at("observations").get_to(file.observations);
    json.at("largest_inputs").get_to(file.ranges);
  } catch (const nlohmann::json::exception& error) {
    fail("{} is damaged: {}", path.string(), error.what());
  }
  for (const auto& [matrix, largest] : file.ranges) {
    if (!std::isfinite(largest) || largest < 0) {
      fail("{} is damaged: the range of {} is {}", path.string(), printable(matrix), largest);
    }
  }
  return file;
}

std::string CalibrationFile::text() const {
  const nlohmann::ordered_json json = {{"format", kCalibrationFormat},
                                       {"version", kCalibrationVersion},
                                       {"family", family},
                                       {"weights_checksum", weights_checksum},
                                       {"observations", observations},
                                       {"shapes_in_bf16", exact_shapes},
                                       {"largest_inputs", ranges}};
  return json.dump(2) + '\n';
}

std::string weights_checksum(const WeightSource& weights) {
  std::vector<std::string> checksums;
  for (const std::filesystem::path& path : weights.files()) {
    checksums.push_back(file_checksum(path));
  }
  std::ranges::sort(checksums);
  return checksums.empty() ? "random weights"
                           : package::checksum_of(fmt::to_string(fmt::join(checksums, "\n")));
}

}  // namespace sloop
