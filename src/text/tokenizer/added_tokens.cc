#include "text/tokenizer/added_tokens.h"

#include <utf8proc.h>

#include <algorithm>

#include "text/tokenizer/unicode_versions.h"
#include "text/utf8.h"

namespace sloop {
namespace {

bool is_word_character(int32_t code) {
  const utf8proc_category_t category = utf8proc_category(stand_in_for_matching(code));
  const bool is_joiner = code == 0x200C || code == 0x200D;
  // Letters, marks, digits and letter numbers follow each other in the enumeration.
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC || is_joiner;
}

bool stands_alone(std::string_view text, size_t begin, size_t end) {
  return (begin == 0 || !is_word_character(character_before(text, begin).code)) &&
         (end == text.size() || !is_word_character(character_at(text, end).code));
}

size_t skip_spaces_back(std::string_view text, size_t position, size_t limit) {
  while (position > limit && is_white_space(character_before(text, position).code)) {
    position -= character_before(text, position).size;
  }
  return position;
}

size_t skip_spaces(std::string_view text, size_t position) {
  while (position < text.size() && is_white_space(character_at(text, position).code)) {
    position += character_at(text, position).size;
  }
  return position;
}

}  // namespace

void AddedTokenFinder::add(const AddedToken& token, std::string_view spelling) {
  if (spelling.empty()) {
    return;
  }
  size_t node = 0;
  for (const char byte : spelling) {
    node = trie_[node].children.try_emplace(byte, trie_.size()).first->second;
    trie_.resize(std::max(trie_.size(), node + 1));
  }
  trie_[node].entry = entries_.size();
  first_bytes_.set(static_cast<uint8_t>(spelling[0]));
  entries_.push_back({token, token.special || token.has_bars(), spelling.size()});
}

void AddedTokenFinder::reserve_tokens_in(std::string_view markup) {
  for (Entry& entry : entries_) {
    const std::string& content = entry.token.content;
    entry.is_control = entry.is_control || (skip_spaces(content, 0) < content.size() &&
                                            markup.find(content) != std::string_view::npos);
  }
}

const AddedTokenFinder::Entry* AddedTokenFinder::longest_at(const MarkedText& text,
                                                            size_t position) const {
  const Entry* longest = nullptr;
  const TrieNode* node = trie_.data();
  for (size_t end = position; end < text.size(); ++end) {
    const auto child = node->children.find(text.bytes()[end]);
    if (child == node->children.end()) {
      break;
    }
    node = &trie_[child->second];
    if (node->entry && !(entries_[*node->entry].is_control && text.has_data(position, end + 1))) {
      longest = &entries_[*node->entry];
    }
  }
  return longest;
}

void AddedTokenFinder::split(const MarkedText& text, std::vector<int32_t>& tokens,
                             const TextSink& sink) const {
  const std::string_view bytes = text.bytes();
  size_t done = 0;
  for (size_t position = 0; position < bytes.size();) {
    const Entry* entry =
        first_bytes_[static_cast<uint8_t>(bytes[position])] ? longest_at(text, position) : nullptr;
    if (entry == nullptr) {
      ++position;
      continue;
    }

    const AddedToken& token = entry->token;
    const size_t begin = position;
    position += entry->size;
    if (token.single_word && !stands_alone(bytes, begin, position)) {
      continue;
    }
    const size_t text_end = token.lstrip ? skip_spaces_back(bytes, begin, done) : begin;
    if (done < text_end) {
      sink(done, text_end);
    }
    tokens.push_back(token.id);
    done = token.rstrip ? skip_spaces(bytes, std::max(position, done)) : position;
  }
  if (done < bytes.size()) {
    sink(done, bytes.size());
  }
}

}  // namespace sloop
