#include "weights/package/reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/mapped_file.h"
#include "base/printable.h"
#include "weights/formats/packed.h"
#include "weights/lattice/published.h"
#include "weights/package/checksum.h"
#include "weights/safetensors_weights.h"

namespace sloop::package {
namespace {

namespace fs = std::filesystem;

// What the manifest does not list is as its source had it.
class PackageWeights final : public WeightSource {
 public:
  PackageWeights(const fs::path& folder, QuantizationConfig quantization)
      : folder_(folder),
        manifest_(read_manifest(folder)),
        unlisted_(folder, std::move(quantization)) {}

  [[nodiscard]] bool has(const std::string& name) const override { return unlisted_.has(name); }

  // Tensors that were equal are stored once, or else were read apart and may be packed apart.
  [[nodiscard]] bool differ(const std::string& first, const std::string& second) const override {
    return first != second && is_listed(first) && is_listed(second);
  }

  [[nodiscard]] MatrixPart matrix(const std::string& name, int rows, int columns) const override {
    return is_listed(name) ? packed(name, {rows, columns}, rows, columns)
                           : unlisted_.matrix(name, rows, columns);
  }

  [[nodiscard]] MatrixPart stacked(const std::string& name, int count, int rows,
                                   int columns) const override {
    return is_listed(name) ? packed(name, {count, rows, columns}, count * rows, columns)
                           : unlisted_.stacked(name, count, rows, columns);
  }

  [[nodiscard]] std::vector<float> values(const std::string& name, const Shape& shape,
                                          Distribution random) const override {
    return unlisted_.values(name, shape, random);
  }

  [[nodiscard]] bool fixes_precision() const override { return true; }

  [[nodiscard]] std::vector<fs::path> files() const override {
    std::vector<fs::path> paths = unlisted_.files();
    paths.push_back(folder_ / kManifestFile);
    return paths;
  }

  void drop_pages() const override { unlisted_.drop_pages(); }

 private:
  [[nodiscard]] bool is_listed(const std::string& name) const {
    return manifest_.matrices.contains(name);
  }

  [[nodiscard]] MatrixPart packed(const std::string& name, const Shape& shape, int rows,
                                  int columns) const {
    const SafetensorsFolder& tensors = unlisted_.tensors();
    const StoredTensor& tensor = tensors.find(name);
    const PackedTensor& listed = manifest_.matrices.at(name);
    if (listed.shape != shape) {
      tensors.refuse(
          name, fmt::format("has shape [{:.200}], but the config implies [{}]",
                            fmt::to_string(fmt::join(listed.shape, ", ")), fmt::join(shape, ", ")));
    }
    const size_t bytes = rows * packed_row_bytes(listed.format, columns);
    if (tensor.bytes.size() != bytes) {
      tensors.refuse(name, fmt::format("has {} bytes, but its shape in {} takes {}",
                                       tensor.bytes.size(), name_of(listed.format), bytes));
    }
    return {.rows = rows,
            .data = tensor.bytes.data(),
            .encoding = Encoding::packed,
            .packed_format = listed.format,
            .scaling =
                listed.source_codebook ? lattice::published_codebook(tensors, columns) : Scaling()};
  }

  fs::path folder_;
  Manifest manifest_;
  SafetensorsWeights unlisted_;
};

void check_sizes(const fs::path& folder, const Manifest& manifest) {
  for (const auto& [name, listed] : manifest.files) {
    std::error_code problem;
    const size_t bytes = fs::file_size(folder / name, problem);
    if (problem) {
      fail("{} lacks its file {}: {}", folder.string(), printable(name), problem.message());
    }
    if (bytes != listed.bytes) {
      fail("{} is damaged: it has {} bytes, and was written with {}", (folder / name).string(),
           bytes, listed.bytes);
    }
  }
}

}  // namespace

std::unique_ptr<WeightSource> open_weights(const fs::path& folder,
                                           QuantizationConfig quantization) {
  return std::make_unique<PackageWeights>(folder, std::move(quantization));
}

Manifest verify(const fs::path& folder, const Progress& progress) {
  constexpr size_t kPieceBytes = size_t{64} << 20;
  Manifest manifest = read_manifest(folder);
  if (!has_right_checksum(std::string(MappedFile(folder / kManifestFile).text()))) {
    fail("{} is damaged: its checksum is wrong", (folder / kManifestFile).string());
  }
  check_sizes(folder, manifest);
  for (const auto& [name, listed] : manifest.files) {
    const MappedFile file(folder / name);
    Checksum checksum;
    for (size_t done = 0; done < file.size(); done += kPieceBytes) {
      checksum.add(file.bytes().subspan(done, std::min(kPieceBytes, file.size() - done)));
      file.drop_pages();
      progress(static_cast<double>(done) / static_cast<double>(file.size()));
    }
    if (checksum.digits() != listed.checksum) {
      fail("{} is damaged: its checksum is wrong", (folder / name).string());
    }
  }
  return manifest;
}

}  // namespace sloop::package
