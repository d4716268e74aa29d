// Verifies a package, and reads every value of its two matrices. The input is its manifest, a zero
// byte, and then its weights.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "tests/fuzz/scratch_folder.h"
#include "weights/checkpoint.h"
#include "weights/package/checksum.h"
#include "weights/package/reader.h"
#include "weights/packing.h"

namespace sloop::fuzz {
namespace {

constexpr int kRows = 4;
constexpr int kColumns = 96;

void read_matrix(const MatrixPart& part) {
  MatrixSource source{.parts = {part}, .columns = kColumns};
  source.format = stored_format(source);
  std::array<float, kColumns> values{};
  for (int row = 0; row < part.rows; ++row) {
    source.read_row(row, values);
  }
  const RowPacker packer(source);
  std::vector<std::byte> packed(part.rows * packer.row_bytes());
  packer.pack(0, part.rows, packed.data());
}

void read_weights(const std::filesystem::path& folder) {
  const std::unique_ptr<WeightSource> weights = open_checkpoint(folder)->open_weights();
  static_cast<void>(weights->differ("m.weight", "stack"));
  read_matrix(weights->matrix("m.weight", kRows, kColumns));
  read_matrix(weights->stacked("stack", 2, kRows, kColumns));
  static_cast<void>(weights->values("m.bias", {kRows}, {}));
}

// No mutation would get past the manifest's own checksum, so a blank one is filled in.
void verify(const ScratchFolder& folder, std::string manifest) {
  const std::string blank(package::Checksum::kDigits, '0');
  if (const size_t place = manifest.find(blank); place != std::string::npos) {
    manifest.replace(place, blank.size(), package::checksum_of(manifest));
  }
  folder.write(package::kManifestFile, manifest);
  package::verify(folder.path(), [](double /*done*/) {});
}

}  // namespace
}  // namespace sloop::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  namespace fuzz = sloop::fuzz;
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  const std::string manifest(input.substr(0, input.find('\0')));
  const fuzz::ScratchFolder& folder = fuzz::ScratchFolder::instance();
  folder.write("config.json", "{}");
  folder.write(sloop::package::kWeightsFile, input.substr(std::min(manifest.size() + 1, size)));
  try {
    fuzz::verify(folder, manifest);
  } catch (const sloop::Error&) {
    // Loading compares no checksums, so it must cope with the same files.
  }
  try {
    fuzz::read_weights(folder.path());
  } catch (const sloop::Error&) {
    // A refusal is the right answer to most inputs.
  }
  return 0;
}
