#include "text/tokenizer/word_piece.h"

#include <algorithm>

#include "base/error.h"
#include "text/utf8.h"

namespace sloop {

WordPieceTokenizer::WordPieceTokenizer(const WordPieceSettings& settings)
    : normalizer_(settings.normalizer),
      most_word_characters_(settings.most_word_characters),
      first_pieces_(settings.vocabulary.size()),
      later_pieces_(settings.vocabulary.size()),
      added_(settings.added_tokens) {
  const auto set_bytes = [this](int32_t token, std::string bytes) {
    bytes_.resize(std::max<size_t>(bytes_.size(), token + 1));
    bytes_[token] = std::move(bytes);
  };
  names_.reserve(settings.vocabulary.size());
  for (const auto& [spelling, token] : settings.vocabulary) {
    const std::string_view name = names_.emplace_back(spelling);
    longest_piece_ = std::max(longest_piece_, name.size());
    first_pieces_.set(name, token);
    if (name.starts_with(settings.continuation)) {
      const std::string_view piece = name.substr(settings.continuation.size());
      later_pieces_.set(piece, token);
      set_bytes(token, std::string(piece));
    } else {
      set_bytes(token, " " + std::string(name));
    }
  }
  const std::optional<int32_t> unknown = first_pieces_.find(settings.unknown_token);
  if (!unknown) {
    fail("the unknown token '{:.100}' is not in the vocabulary", settings.unknown_token);
  }
  unknown_ = *unknown;

  for (AddedToken& token : added_) {
    token.id = first_pieces_.find(token.content).value_or(token.id);
    if (token.normalized) {
      in_normalized_text_.add(token, normalizer_.apply(token.content));
    } else {
      in_raw_text_.add(token, token.content);
    }
    if (token.special) {
      special_.insert(token.id);
    }
    set_bytes(token.id, " " + token.content);
  }
}

std::vector<int32_t> WordPieceTokenizer::encode_marked(const MarkedText& text) const {
  std::vector<int32_t> tokens;
  in_raw_text_.split(text, tokens, [&](size_t begin, size_t end) {
    const MarkedText normalized(
        normalizer_.apply(std::string_view(text.bytes()).substr(begin, end - begin)),
        text.has_data(begin, end) ? Origin::data : Origin::markup);
    in_normalized_text_.split(normalized, tokens, [&](size_t first, size_t last) {
      encode_words(std::string_view(normalized.bytes()).substr(first, last - first), tokens);
    });
  });
  return tokens;
}

void WordPieceTokenizer::encode_words(std::string_view text, std::vector<int32_t>& tokens) const {
  size_t word_begin = 0;
  size_t characters = 0;
  for (size_t position = 0; position < text.size();) {
    const Character character =
        is_ascii(text[position]) ? Character{text[position], 1} : character_at(text, position);
    const bool is_mark = is_bert_punctuation(character.code);
    if (is_mark || is_white_space(character.code)) {
      encode_word(text.substr(word_begin, position - word_begin), characters, tokens);
      if (is_mark) {
        encode_word(text.substr(position, character.size), 1, tokens);
      }
      word_begin = position + character.size;
      characters = 0;
    } else {
      ++characters;
    }
    position += character.size;
  }
  encode_word(text.substr(word_begin), characters, tokens);
}

// A word that cannot be spelled whole is one unknown token.
void WordPieceTokenizer::encode_word(std::string_view word, size_t characters,
                                     std::vector<int32_t>& tokens) const {
  const size_t before = tokens.size();
  while (!word.empty()) {
    const auto& pieces = tokens.size() == before ? first_pieces_ : later_pieces_;
    size_t length = characters > most_word_characters_ ? 0 : std::min(word.size(), longest_piece_);
    std::optional<int32_t> token;
    // No piece ends inside a character, so such a cut simply finds nothing.
    for (; length > 0; --length) {
      token = pieces.find(word.substr(0, length));
      if (token) {
        break;
      }
    }
    if (!token) {
      tokens.resize(before);
      tokens.push_back(unknown_);
      return;
    }
    tokens.push_back(*token);
    word.remove_prefix(length);
  }
}

void WordPieceTokenizer::reserve_tokens_in(std::string_view markup) {
  in_raw_text_.reserve_tokens_in(markup);
  in_normalized_text_.reserve_tokens_in(markup);
}

std::string_view WordPieceTokenizer::bytes_of(int32_t token) const {
  return token >= 0 && token < size() ? bytes_[token] : std::string_view();
}

std::optional<int32_t> WordPieceTokenizer::find(std::string_view name) const {
  const auto added = std::ranges::find(added_, name, &AddedToken::content);
  return added != added_.end() ? added->id : first_pieces_.find(name);
}

std::vector<int32_t> WordPieceTokenizer::opening_tokens() const {
  const std::optional<int32_t> token = find("[CLS]");
  return token ? std::vector{*token} : std::vector<int32_t>();
}

}  // namespace sloop
