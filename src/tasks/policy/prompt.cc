#include "tasks/policy/prompt.h"

#include <fmt/format.h>
#include <sentencepiece_processor.h>

#include <algorithm>
#include <cmath>
#include <memory>

#include "base/ascii.h"
#include "base/error.h"
#include "text/jinja/strings.h"
#include "text/tokenizer/tokenizer.h"
#include "text/utf8.h"

namespace sloop {
namespace {

namespace fs = std::filesystem;

constexpr const char* kJsonTokenizer = "tokenizer.json";
constexpr const char* kPieceTokenizer = "tokenizer.model";

// A tokenizer.json under any name.
class LoneTokenizerFile final : public ModelFiles {
 public:
  explicit LoneTokenizerFile(fs::path path) : path_(std::move(path)) {}

  [[nodiscard]] bool has(const std::string& name) const override { return name == kJsonTokenizer; }
  [[nodiscard]] std::string origin(const std::string& /*name*/) const override { return path_; }

 private:
  [[nodiscard]] std::string contents(const std::string& /*name*/, size_t max_bytes) const override {
    return read_text_file(path_, max_bytes);
  }

  fs::path path_;
};

fs::path tokenizer_file(const fs::path& path) {
  if (!fs::is_directory(path)) {
    return path;
  }
  return path / (fs::exists(path / kPieceTokenizer) ? kPieceTokenizer : kJsonTokenizer);
}

auto encoder_of(std::shared_ptr<const Tokenizer> tokenizer) {
  return [tokenizer = std::move(tokenizer)](std::string_view text) {
    return tokenizer->encode_marked({text, Origin::data});
  };
}

std::string clean_task(std::string_view task) {
  task = task.substr(0, jinja::skip_spaces_back(task, task.size()));
  std::string text(task.substr(jinja::skip_spaces(task, 0)));
  std::ranges::replace(text, '_', ' ');
  std::ranges::replace(text, '\n', ' ');
  return text;
}

// 256 bins from -1 to 1. What lies below them was written as -1 in training.
int state_bin(double value) {
  return static_cast<int>(std::clamp(std::floor(128 * value) + 128, -1.0, 255.0));
}

}  // namespace

PromptWriter::PromptWriter(const fs::path& tokenizer) {
  const fs::path path = tokenizer_file(tokenizer);
  if (lower_case(path.extension().string()) == ".json") {
    const LoneTokenizerFile file(path);
    const std::shared_ptr<const Tokenizer> loaded = load_tokenizer(file);
    vocabulary_ = loaded->size();
    opening_token_ = require_token(*loaded, file, "<bos>", vocabulary_);
    encode_ = encoder_of(loaded);
    return;
  }
  const auto pieces = std::make_shared<sentencepiece::SentencePieceProcessor>();
  if (!pieces->Load(path.string()).ok() || pieces->bos_id() < 0) {
    fail("{} is not a SentencePiece model with a BOS token, nor named *.json", path.string());
  }
  vocabulary_ = pieces->GetPieceSize();
  opening_token_ = pieces->bos_id();
  encode_ = [pieces](std::string_view text) { return pieces->EncodeAsIds(text); };
}

PromptWriter PromptWriter::plain_bytes(int vocabulary) {
  PromptWriter writer;
  writer.vocabulary_ = vocabulary;
  writer.encode_ = encoder_of(make_byte_tokenizer());
  return writer;
}

bool PromptWriter::is_in(const fs::path& folder) {
  return fs::exists(tokenizer_file(folder));
}

std::vector<int32_t> PromptWriter::write(std::string_view task,
                                         std::optional<std::span<const double>> state) const {
  if (task.size() > kMaxTaskBytes || !is_utf8(task)) {
    fail("the prompt must be UTF-8 text of at most {} bytes", kMaxTaskBytes);
  }
  std::vector<int32_t> tokens = {opening_token_};
  const auto append = [&](std::string_view text) {
    std::ranges::copy(encode_(text), std::back_inserter(tokens));
  };
  if (state) {
    std::vector<int> bins(state->size());
    std::ranges::transform(*state, bins.begin(), state_bin);
    append(fmt::format("Task: {}, State: {};\nAction: ", clean_task(task), fmt::join(bins, " ")));
  } else {
    append(clean_task(task));
    append("\n");
  }
  return tokens;
}

}  // namespace sloop
