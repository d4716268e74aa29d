#include "tasks/policy/pi0_fast/action_tokenizer.h"

#include <cmath>
#include <numbers>
#include <string>

#include "base/error.h"
#include "base/numeric.h"
#include "base/text_file.h"
#include "models/config.h"
#include "tasks/policy/prompt.h"
#include "text/utf8.h"

namespace sloop {
namespace {

constexpr const char* kActionSettingsFile = "processor_config.json";
// Since transformers 5, a processor keeps its tokenizer there.
constexpr const char* kActionPiecesFolder = "bpe_tokenizer";

// The orthonormal inverse of DCT-II, down each column.
std::vector<float> inverse_cosine_transform(std::span<const double> coefficients, int rows,
                                            int columns) {
  std::vector<double> sums(static_cast<size_t>(rows) * columns);
  for (int frequency = 0; frequency < divide_up(std::ssize(coefficients), columns); ++frequency) {
    const std::span<const double> line =
        coefficients.subspan(static_cast<size_t>(frequency) * columns);
    const double amplitude = std::sqrt((frequency == 0 ? 1.0 : 2.0) / rows);
    for (ptrdiff_t row = 0; row < rows; ++row) {
      const double wave = amplitude * std::cos(std::numbers::pi * frequency *
                                               (static_cast<double>(row) + 0.5) / rows);
      for (int column = 0; column < columns && column < std::ssize(line); ++column) {
        sums[row * columns + column] += wave * line[column];
      }
    }
  }
  return {sums.begin(), sums.end()};
}

}  // namespace

ActionTokenizer::ActionTokenizer(const std::filesystem::path& folder) {
  if (folder.empty()) {
    pieces_ = make_byte_tokenizer();
    return;
  }
  if (!is_in(folder)) {
    fail("{} is no action tokenizer, which is a folder with a {}", folder.string(),
         kActionSettingsFile);
  }
  const std::filesystem::path path = folder / kActionSettingsFile;
  const Config settings(read_text_file(path), path);
  least_coefficient_ = settings.integer("min_token", {-(1 << 20), 1 << 20});
  scale_ = settings.positive("scale");
  pieces_ = load_tokenizer_at(
      has_tokenizer(folder / kActionPiecesFolder) ? folder / kActionPiecesFolder : folder);
  size_ = pieces_->size();
  // In a checkpoint's own folder, the tokenizer may be the one for text.
  if (const int stated = settings.integer("vocab_size", {1, 1 << 21}, size_); size_ > stated) {
    settings.refuse("vocab_size", fmt::format("the tokenizer beside it has {} tokens", size_));
  }
}

bool ActionTokenizer::is_in(const std::filesystem::path& folder) {
  return std::filesystem::exists(folder / kActionSettingsFile);
}

std::vector<float> ActionTokenizer::decode(std::span<const int32_t> ids, int rows,
                                           int columns) const {
  std::string text;
  for (const int32_t id : ids) {
    text += pieces_->bytes_of(id);
  }
  std::vector<double> coefficients;
  for (size_t place = 0;
       place < text.size() && std::ssize(coefficients) < int64_t{rows} * columns;) {
    const Character character = character_at(text, place);
    // LeRobot would take U+FFFD for a coefficient, of some thousand deviations.
    if (!character.valid()) {
      fail("the policy wrote action tokens whose coefficient {} is no character",
           coefficients.size());
    }
    coefficients.push_back((character.code + least_coefficient_) / scale_);
    place += character.size;
  }
  return inverse_cosine_transform(coefficients, rows, columns);
}

}  // namespace sloop
