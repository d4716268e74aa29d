#include "tasks/policy/prompt.h"

#include <sentencepiece_processor.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "base/ascii.h"
#include "base/error.h"
#include "base/printable.h"
#include "base/text_file.h"
#include "text/utf8.h"

namespace sloop {
namespace {

namespace fs = std::filesystem;

constexpr const char* kJsonTokenizer = "tokenizer.json";
constexpr const char* kPieceTokenizer = "tokenizer.model";

// A folder's files, or else one file that stands for tokenizer.json.
class TokenizerFiles final : public ModelFiles {
 public:
  explicit TokenizerFiles(fs::path path) : path_(std::move(path)) {}

  [[nodiscard]] bool has(const std::string& name) const override {
    return fs::is_directory(path_) ? fs::exists(path_ / name) : name == kJsonTokenizer;
  }
  [[nodiscard]] std::string origin(const std::string& name) const override {
    return fs::is_directory(path_) ? path_ / name : path_;
  }

 private:
  [[nodiscard]] std::string contents(const std::string& name, size_t max_bytes) const override {
    return read_text_file(origin(name), max_bytes);
  }

  fs::path path_;
};

// Empty if the path is of another kind of tokenizer.
fs::path piece_model_at(const fs::path& path) {
  if (fs::is_directory(path)) {
    return fs::exists(path / kPieceTokenizer) ? path / kPieceTokenizer : fs::path();
  }
  return lower_case(path.extension().string()) == ".json" ? fs::path() : path;
}

}  // namespace

PolicyPrompt cut_prompt(std::vector<int32_t> tokens, int most) {
  const int dropped = std::max(0, static_cast<int>(tokens.size()) - most);
  tokens.resize(tokens.size() - dropped);
  return {std::move(tokens), dropped};
}

const std::string& read_task(const Observation& observation, const Contract& contract) {
  const std::string& task = observation.text(contract.prompt_key);
  if (task.size() > kMaxTaskBytes || !is_utf8(task)) {
    fail("the prompt must be UTF-8 text of at most {} bytes", kMaxTaskBytes);
  }
  return task;
}

bool has_tokenizer(const fs::path& folder) {
  return fs::exists(folder / kPieceTokenizer) || fs::exists(folder / kJsonTokenizer) ||
         fs::exists(folder / "vocab.json");
}

std::unique_ptr<Tokenizer> load_tokenizer_at(const fs::path& path) {
  return path.empty() ? make_byte_tokenizer() : load_tokenizer(TokenizerFiles(path));
}

TextEncoding::TextEncoding(const fs::path& path) : path_(path) {
  const fs::path model = piece_model_at(path);
  if (model.empty()) {
    const std::shared_ptr<const Tokenizer> tokenizer = load_tokenizer_at(path);
    vocabulary_ = tokenizer->size();
    opening_tokens_ = tokenizer->opening_tokens();
    encode_ = [tokenizer](std::string_view text) {
      return tokenizer->encode_marked({text, Origin::data});
    };
    find_ = [tokenizer](std::string_view name) { return tokenizer->find(name); };
    return;
  }
  const auto pieces = std::make_shared<sentencepiece::SentencePieceProcessor>();
  if (!pieces->Load(model.string()).ok()) {
    fail("{} is not a SentencePiece model, nor named *.json", model.string());
  }
  vocabulary_ = pieces->GetPieceSize();
  encode_ = [pieces](std::string_view text) { return pieces->EncodeAsIds(text); };
  find_ = [pieces](std::string_view name) {
    const int id = pieces->PieceToId(name);
    return pieces->IsUnknown(id) ? std::nullopt : std::optional(id);
  };
}

int32_t TextEncoding::token(std::string_view name) const {
  const std::optional<int32_t> found = path_.empty() ? 0 : find_(name);
  if (!found) {
    fail("{} has no token {}, so it is not the one from training", path_.string(), printable(name));
  }
  return *found;
}

// PaliGemma's files add <image> past the table, and Gemma's lack the last 1,152 tokens.
void TextEncoding::check_vocabulary(int rows) const {
  if (!path_.empty() && std::abs(vocabulary_ - rows) > rows / 100) {
    fail("the tokenizer has {} tokens and the network {}, so it is not the one from training",
         vocabulary_, rows);
  }
}

}  // namespace sloop
