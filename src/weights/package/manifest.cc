#include "weights/package/manifest.h"

#include <algorithm>
#include <array>
#include <functional>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json_file.h"
#include "base/printable.h"
#include "weights/package/checksum.h"

namespace sloop::package {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

// The manifest's checksum is that of its text with zeros for the digits after this.
constexpr std::string_view kChecksumKey = R"("checksum": ")";

WeightFormat format_named(const std::string& name, const std::string& origin) {
  constexpr std::array kFormats = {WeightFormat::q4,  WeightFormat::q8,  WeightFormat::bf16,
                                   WeightFormat::k4,  WeightFormat::k6,  WeightFormat::k8,
                                   WeightFormat::fp4, WeightFormat::fp8, WeightFormat::f16,
                                   WeightFormat::f32, WeightFormat::q2,  WeightFormat::e8p};
  for (const WeightFormat format : kFormats) {
    if (name_of(format) == name) {
      return format;
    }
  }
  fail("{} names the weight format {}, which this Sloop does not have", origin, printable(name));
}

bool stays_inside(const fs::path& name) {
  return name.is_relative() && std::find(name.begin(), name.end(), "..") == name.end();
}

Manifest parse_manifest(const Json& json, const std::string& origin) {
  const Json& version = json.at("format_version");
  if (!version.is_number_integer() || version < 1) {
    fail("{} has no valid format_version", origin);
  }
  if (version > kFormatVersion) {
    fail(
        "{} has format version {}, from a newer Sloop; this one reads version {}. Upgrade it, or "
        "convert the model again",
        origin, version.dump(), kFormatVersion);
  }
  const Json& recipe = json.at("recipe");
  Manifest manifest{.recipe = {.program = recipe.at("program"),
                               .source = recipe.at("source"),
                               .random_weights = recipe.at("random_weights"),
                               .weights = recipe.at("weights"),
                               .importance = recipe.at("importance")}};
  for (const auto& [name, file] : json.at("files").items()) {
    if (!stays_inside(name) || !file.at("bytes").is_number_unsigned()) {
      fail("{} has no valid entry for the file {}", origin, printable(name));
    }
    manifest.files[name] = {.bytes = file.at("bytes"), .checksum = file.at("xxh128")};
  }
  for (const auto& [name, matrix] : json.at("matrices").items()) {
    const Json& shape = matrix.at("shape");
    if (!shape.is_array() ||
        !std::all_of(shape.begin(), shape.end(), std::mem_fn(&Json::is_number_unsigned))) {
      fail("{} has no valid shape for tensor {}", origin, printable(name));
    }
    manifest.matrices[name] = {format_named(matrix.at("format"), origin), shape.get<Shape>(),
                               matrix.value("source_codebook", false)};
  }
  return manifest;
}

}  // namespace

bool is_package(const fs::path& folder) {
  std::error_code ignored;
  return fs::exists(folder / kManifestFile, ignored) ||
         fs::exists(folder / kUnfinishedFile, ignored);
}

Manifest read_manifest(const fs::path& folder) {
  const fs::path path = folder / kManifestFile;
  if (std::error_code ignored; !fs::exists(path, ignored) && is_package(folder)) {
    fail("{} holds a conversion that has not finished; if it was stopped, run sloop convert again",
         folder.string());
  }
  try {
    return parse_manifest(read_json_file(path), path);
  } catch (const Json::exception& error) {
    fail("{} is damaged: {}", path.string(), error.what());
  }
}

std::string manifest_text(const Manifest& manifest) {
  const Recipe& recipe = manifest.recipe;
  Json json = {{"checksum", std::string(Checksum::kDigits, '0')},
               {"format_version", 1},
               {"recipe",
                {{"program", recipe.program},
                 {"source", recipe.source},
                 {"random_weights", recipe.random_weights},
                 {"weights", recipe.weights},
                 {"importance", recipe.importance}}}};
  for (const auto& [name, file] : manifest.files) {
    json["files"][name] = {{"bytes", file.bytes}, {"xxh128", file.checksum}};
  }
  for (const auto& [name, matrix] : manifest.matrices) {
    json["matrices"][name] = {{"format", name_of(matrix.format)}, {"shape", matrix.shape}};
    if (is_lattice(matrix.format)) {
      json["format_version"] = kFormatVersion;
      json["matrices"][name]["source_codebook"] = matrix.source_codebook;
    }
  }
  std::string text = json.dump(1, ' ', false, Json::error_handler_t::replace) + "\n";
  return text.replace(text.find(kChecksumKey) + kChecksumKey.size(), Checksum::kDigits,
                      checksum_of(text));
}

bool has_right_checksum(std::string text) {
  const size_t key = text.find(kChecksumKey);
  if (key == std::string::npos) {
    return false;
  }
  const size_t digits = key + kChecksumKey.size();
  const std::string stated = text.substr(digits, Checksum::kDigits);
  return stated == checksum_of(text.replace(digits, stated.size(), stated.size(), '0'));
}

}  // namespace sloop::package
