#pragma once

#include <functional>
#include <map>
#include <string>
#include <unordered_set>
#include <vector>

#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/bpe_model.h"
#include "text/tokenizer/pre_tokenizer.h"
#include "text/tokenizer/tokenizer.h"

namespace sloop {

// What tokenizer.json says about the steps around the model.
struct TokenizerPipeline {
  std::vector<std::function<MarkedText(const MarkedText&)>> normalizers;
  PreTokenizer pre_tokenizer;
  std::vector<AddedToken> added_tokens;  // Of two with one content, the first counts.
  std::vector<int32_t> opening_tokens;
  bool adds_leading_space = false;
};

// Finds added tokens, normalises the text between them, cuts it into words and merges each word.
class BpeTokenizer final : public Tokenizer {
 public:
  BpeTokenizer(BpeModel model, TokenizerPipeline pipeline);

  std::vector<int32_t> encode_marked(const MarkedText& text) const override;
  void reserve_tokens_in(std::string_view markup) override;
  int32_t size() const override { return static_cast<int32_t>(bytes_.size()); }
  std::string_view bytes_of(int32_t token) const override;
  bool is_special(int32_t token) const override { return special_.contains(token); }
  std::optional<int32_t> find(std::string_view name) const override;
  std::vector<int32_t> opening_tokens() const override { return pipeline_.opening_tokens; }
  bool adds_leading_space() const override { return pipeline_.adds_leading_space; }

 private:
  MarkedText normalize(MarkedText text) const;
  void encode_normalized(const MarkedText& text, bool is_first, std::vector<int32_t>& tokens) const;

  BpeModel model_;
  TokenizerPipeline pipeline_;
  AddedTokenFinder in_raw_text_;
  AddedTokenFinder in_normalized_text_;
  std::map<std::string, int32_t, std::less<>> added_ids_;
  std::unordered_set<int32_t> special_;
  std::vector<std::string> bytes_;  // By id.
};

}  // namespace sloop
