#pragma once

#include <bitset>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/marked_text.h"

namespace sloop {

// A token that is found by its text before any merging. The flags are those of tokenizer.json.
struct AddedToken {
  int32_t id = 0;
  std::string content;
  bool special = false;
  bool normalized = false;   // It is looked for in the normalised text.
  bool single_word = false;  // It does not match next to a letter or digit.
  bool lstrip = false;       // It takes the white space before it,
  bool rstrip = false;       // or after it.

  [[nodiscard]] bool has_bars() const {
    return content.starts_with("<|") && content.ends_with("|>");
  }
};

// Finds added tokens in text: the leftmost, and of those the longest.
class AddedTokenFinder {
 public:
  // Is given the range of ordinary text, which is never empty.
  using TextSink = std::function<void(size_t begin, size_t end)>;

  // `spelling` is the token's content, normalised where the token asks for that.
  void add(const AddedToken& token, std::string_view spelling);
  // See Tokenizer::reserve_tokens_in().
  void reserve_tokens_in(std::string_view markup);

  // Goes through `text` in order, adding to `tokens` or calling `sink`.
  void split(const MarkedText& text, std::vector<int32_t>& tokens, const TextSink& sink) const;

 private:
  struct Entry {
    AddedToken token;
    bool is_control;
    size_t size;  // Of its spelling.
  };
  struct TrieNode {
    std::map<char, size_t> children;
    std::optional<size_t> entry;
  };

  const Entry* longest_at(const MarkedText& text, size_t position) const;

  std::vector<Entry> entries_;
  std::vector<TrieNode> trie_{1};
  std::bitset<256> first_bytes_;
};

}  // namespace sloop
