#pragma once

// What the families share of turning a task into tokens. A tokenizer's path names a file, or a
// folder that has one.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tasks/policy/contract.h"
#include "tasks/policy/observation.h"
#include "text/tokenizer/tokenizer.h"

namespace sloop {

inline constexpr size_t kMaxTaskBytes = size_t{16} << 10;

struct PolicyPrompt {
  std::vector<int32_t> tokens;
  int dropped_tokens = 0;  // From a long one, as in training.
};

// Keeps the start.
PolicyPrompt cut_prompt(std::vector<int32_t> tokens, int most);

// Fails unless it is UTF-8, and at most kMaxTaskBytes.
const std::string& read_task(const Observation& observation, const Contract& contract);

// Whether the folder holds a tokenizer.
bool has_tokenizer(const std::filesystem::path& folder);

// A tokenizer.json under any name, or a folder as load_tokenizer() reads it. For an empty path,
// each byte is its own id.
std::unique_ptr<Tokenizer> load_tokenizer_at(const std::filesystem::path& path);

// That, or a SentencePiece model. Whatever it encodes stays text.
class TextEncoding {
 public:
  explicit TextEncoding(const std::filesystem::path& path);

  [[nodiscard]] std::vector<int32_t> encode(std::string_view text) const { return encode_(text); }
  // What the tokenizer itself puts before a text.
  [[nodiscard]] const std::vector<int32_t>& opening_tokens() const { return opening_tokens_; }
  [[nodiscard]] bool is_plain_bytes() const { return path_.empty(); }
  [[nodiscard]] int vocabulary() const { return vocabulary_; }
  [[nodiscard]] std::optional<int32_t> find(std::string_view name) const { return find_(name); }
  // The token that is spelled so, such as "<bos>". Fails if there is none; plain bytes give 0.
  [[nodiscard]] int32_t token(std::string_view name) const;
  // Fails if a table of so many rows cannot have been trained with it.
  void check_vocabulary(int rows) const;

 private:
  std::filesystem::path path_;
  std::function<std::vector<int32_t>(std::string_view)> encode_;
  std::function<std::optional<int32_t>(std::string_view)> find_;
  std::vector<int32_t> opening_tokens_;
  int vocabulary_ = 0;
};

}  // namespace sloop
