// Reads every value of a matrix from a folder. The input is its config, a zero byte, its index, a
// zero byte, and then its one shard. An empty index is left out.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "base/error.h"
#include "tests/fuzz/scratch_folder.h"
#include "weights/checkpoint.h"

namespace sloop::fuzz {
namespace {

constexpr int kRows = 8;
constexpr int kColumns = 96;

std::string_view take_text(std::string_view& input) {
  const std::string_view text = input.substr(0, input.find('\0'));
  input.remove_prefix(std::min(text.size() + 1, input.size()));
  return text;
}

void read_folder(std::string_view input) {
  const ScratchFolder& folder = ScratchFolder::instance();
  folder.write("config.json", take_text(input));
  const std::string_view index = take_text(input);
  folder.write("model.safetensors.index.json", index);
  std::filesystem::remove(folder.path() / "model.safetensors");
  folder.write(index.empty() ? "model.safetensors" : "shard", input);

  const std::unique_ptr<WeightSource> weights = open_checkpoint(folder.path())->open_weights();
  static_cast<void>(weights->differ("m.weight", "m.bias"));
  const MatrixSource source{.parts = {weights->matrix("m.weight", kRows, kColumns)},
                            .columns = kColumns};
  std::array<float, kColumns> values{};
  for (int row = 0; row < kRows; ++row) {
    source.read_row(row, values);
  }
  static_cast<void>(weights->values("m.bias", {kRows}, {}));
}

}  // namespace
}  // namespace sloop::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    sloop::fuzz::read_folder({reinterpret_cast<const char*>(data), size});
  } catch (const sloop::Error&) {
    // A refusal is the right answer to most inputs.
  }
  return 0;
}
