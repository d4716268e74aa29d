#pragma once

// FAST writes a chunk as its cosine transform along time, rounded, from the lowest frequency up.
// Each coefficient is a Unicode character, and a byte-level BPE packs those into tokens.

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <vector>

#include "text/tokenizer/tokenizer.h"

namespace sloop {

class ActionTokenizer {
 public:
  // For an empty path, the id of a token is that of its one character, up to 127.
  explicit ActionTokenizer(const std::filesystem::path& folder);

  // Whether the folder holds one.
  static bool is_in(const std::filesystem::path& folder);

  [[nodiscard]] int32_t size() const { return size_; }
  // Returns [rows, columns]. As in LeRobot, missing coefficients are zeros and spare ones are
  // dropped. Each id is below size().
  [[nodiscard]] std::vector<float> decode(std::span<const int32_t> ids, int rows,
                                          int columns) const;

 private:
  std::unique_ptr<Tokenizer> pieces_;
  int32_t size_ = 128;
  int least_coefficient_ = -64;  // That of character 0.
  double scale_ = 10;
};

}  // namespace sloop
