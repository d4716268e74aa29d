#include "text/tokenizer/bpe_tokenizer.h"

#include <algorithm>

#include "base/error.h"

namespace sloop {
namespace {

// Positions in a word are 32-bit, and normalising can make a text three times as long.
constexpr size_t kMaxInputBytes = size_t{256} << 20;

}  // namespace

BpeTokenizer::BpeTokenizer(BpeModel model, TokenizerPipeline pipeline)
    : model_(std::move(model)), pipeline_(std::move(pipeline)), bytes_(model_.decode_vocabulary()) {
  for (AddedToken& token : pipeline_.added_tokens) {
    token.id = model_.find(token.content).value_or(token.id);
    if (!added_ids_.emplace(token.content, token.id).second) {
      continue;
    }
    if (token.normalized) {
      in_normalized_text_.add(token, normalize({token.content, Origin::markup}).bytes());
    } else {
      in_raw_text_.add(token, token.content);
    }
    if (token.special) {
      special_.insert(token.id);
    }
    bytes_.resize(std::max(size(), token.id + 1));
    // A SentencePiece vocabulary lists runs of spaces as added tokens too.
    bytes_[token.id] = replace_all({token.content, Origin::markup}, kVisibleSpace,
                                   {model_.byte_level() ? kVisibleSpace : " ", Origin::markup})
                           .bytes();
  }
}

std::vector<int32_t> BpeTokenizer::encode_marked(const MarkedText& text) const {
  if (text.size() > kMaxInputBytes) {
    fail("a text of {} bytes is over the tokenizer's limit of {}", text.size(), kMaxInputBytes);
  }
  std::vector<int32_t> tokens;
  in_raw_text_.split(text, tokens, [&](size_t begin, size_t end) {
    encode_normalized(normalize(text.slice(begin, end)), begin == 0, tokens);
  });
  return tokens;
}

MarkedText BpeTokenizer::normalize(MarkedText text) const {
  for (const auto& normalizer : pipeline_.normalizers) {
    text = normalizer(text);
  }
  return text;
}

void BpeTokenizer::encode_normalized(const MarkedText& text, bool is_first,
                                     std::vector<int32_t>& tokens) const {
  in_normalized_text_.split(text, tokens, [&](size_t begin, size_t end) {
    pipeline_.pre_tokenizer.split(std::string_view(text.bytes()).substr(begin, end - begin),
                                  is_first && begin == 0,
                                  [&](std::string_view word) { model_.encode_word(word, tokens); });
  });
}

void BpeTokenizer::reserve_tokens_in(std::string_view markup) {
  in_raw_text_.reserve_tokens_in(markup);
  in_normalized_text_.reserve_tokens_in(markup);
  // MiniCPM5 writes its tool calls with special tokens, which a reply must keep.
  for (const AddedToken& token : pipeline_.added_tokens) {
    if (!token.has_bars() && markup.find(token.content) != std::string_view::npos) {
      special_.erase(token.id);
    }
  }
}

std::string_view BpeTokenizer::bytes_of(int32_t token) const {
  return token >= 0 && token < size() ? bytes_[token] : std::string_view();
}

std::optional<int32_t> BpeTokenizer::find(std::string_view name) const {
  const auto added = added_ids_.find(name);
  return added != added_ids_.end() ? added->second : model_.find(name);
}

}  // namespace sloop
