#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_set>
#include <utility>
#include <vector>

#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/bert_text.h"
#include "text/tokenizer/flat_map.h"
#include "text/tokenizer/tokenizer.h"

namespace sloop {

struct WordPieceSettings {
  std::vector<std::pair<std::string_view, int32_t>> vocabulary;
  std::string_view unknown_token;
  std::string_view continuation;  // What marks a piece that does not start a word.
  size_t most_word_characters = 0;
  BertNormalizer normalizer;
  std::vector<AddedToken> added_tokens;
};

// BERT's tokenizer. Words end at white space and punctuation, and each is cut into the longest
// pieces that the vocabulary has. What is not UTF-8 counts as U+FFFD.
class WordPieceTokenizer final : public Tokenizer {
 public:
  explicit WordPieceTokenizer(const WordPieceSettings& settings);
  WordPieceTokenizer(const WordPieceTokenizer&) = delete;
  WordPieceTokenizer& operator=(const WordPieceTokenizer&) = delete;

  std::vector<int32_t> encode_marked(const MarkedText& text) const override;
  void reserve_tokens_in(std::string_view markup) override;
  int32_t size() const override { return static_cast<int32_t>(bytes_.size()); }
  std::string_view bytes_of(int32_t token) const override;
  bool is_special(int32_t token) const override { return special_.contains(token); }
  std::optional<int32_t> find(std::string_view name) const override;
  std::vector<int32_t> opening_tokens() const override;
  bool adds_leading_space() const override { return true; }

 private:
  void encode_words(std::string_view text, std::vector<int32_t>& tokens) const;
  void encode_word(std::string_view word, size_t characters, std::vector<int32_t>& tokens) const;

  BertNormalizer normalizer_;
  size_t most_word_characters_;
  std::vector<std::string> names_;  // The maps' keys lie here.
  FlatMap<std::string_view, int32_t> first_pieces_;
  FlatMap<std::string_view, int32_t> later_pieces_;
  size_t longest_piece_ = 0;
  int32_t unknown_ = 0;
  std::vector<AddedToken> added_;
  AddedTokenFinder in_raw_text_;
  AddedTokenFinder in_normalized_text_;
  std::unordered_set<int32_t> special_;
  std::vector<std::string> bytes_;
};

}  // namespace sloop
