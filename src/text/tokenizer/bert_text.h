#pragma once

// How BERT's tokenizer sees characters.

#include <cstdint>
#include <string>
#include <string_view>

namespace sloop {

// Its steps, in the order that they apply. The result is UTF-8.
struct BertNormalizer {
  bool cleans = false;  // Drops control characters, and makes all white space plain.
  bool separates_ideographs = false;
  bool strips_accents = false;
  bool lowers = false;

  [[nodiscard]] std::string apply(std::string_view text) const;
};

// Unicode's punctuation, and every ASCII symbol.
bool is_bert_punctuation(int32_t code);

}  // namespace sloop
