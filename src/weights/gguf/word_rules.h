#pragma once

#include <array>
#include <string_view>

#include "weights/gguf/metadata.h"

namespace sloop::gguf {

// What a byte-level tokenizer does before it merges. A GGUF file holds only a name for this.
struct WordRules {
  std::string_view names;  // With spaces between them.
  // Each cuts the pieces that those before it made. Empty ones do nothing.
  std::array<std::string_view, 4> patterns;
  bool nfc = false;
  bool ignore_merges = false;  // A word that is in the vocabulary is taken whole.
  bool adds_bos = false;       // Unless the file says otherwise.
};

// Fails, with the names that work, if tokenizer.ggml.pre is not one of them.
const WordRules& find_word_rules(const Metadata& metadata);

}  // namespace sloop::gguf
