#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace sloop {

inline constexpr size_t kMaxTaskBytes = size_t{16} << 10;

// Writes a task, and perhaps the state, as pi0.5's tokens.
class PromptWriter {
 public:
  // Takes a SentencePiece model, a tokenizer.json, or a folder with either.
  explicit PromptWriter(const std::filesystem::path& tokenizer);

  // For random weights: each byte is its own id.
  static PromptWriter plain_bytes(int vocabulary);
  // Whether the folder holds a tokenizer.
  static bool is_in(const std::filesystem::path& folder);

  [[nodiscard]] int vocabulary() const { return vocabulary_; }
  // The state is normalised. Nothing is cut.
  [[nodiscard]] std::vector<int32_t> write(std::string_view task,
                                           std::optional<std::span<const double>> state) const;

 private:
  PromptWriter() = default;

  std::function<std::vector<int32_t>(std::string_view)> encode_;
  int32_t opening_token_ = 0;
  int vocabulary_ = 0;
};

}  // namespace sloop
