#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "base/model_files.h"
#include "text/marked_text.h"

namespace sloop {

// Text to token ids and back. The const members may be called from many threads at once.
class Tokenizer {
 public:
  virtual ~Tokenizer() = default;

  // The ids of the `tokenizers` library's encode(text, add_special_tokens=False). Bytes that are
  // not UTF-8 are encoded as the bytes they are.
  std::vector<int32_t> encode(std::string_view text) const {
    return encode_marked(MarkedText(text, Origin::markup));
  }

  // The same, except that a control token is recognised only where the template wrote all of it.
  // Control tokens are the special ones, those spelled <|...|>, and those that were reserved.
  virtual std::vector<int32_t> encode_marked(const MarkedText& text) const = 0;

  // Makes a control token of each added token that `markup` mentions, white space excepted.
  virtual void reserve_tokens_in(std::string_view markup) = 0;

  // One more than the largest id. A model's head may have more rows, which must not be sampled.
  virtual int32_t size() const = 0;

  // What a token adds to the output, which may be part of a character; empty for an unknown id.
  virtual std::string_view bytes_of(int32_t token) const = 0;

  virtual bool is_special(int32_t token) const = 0;  // Of reserved tokens, only <|...|> stay so.

  // The token that the tokenizer's files spell this way, such as "<|im_end|>".
  virtual std::optional<int32_t> find(std::string_view name) const = 0;

  // What the model expects before a plain text: its BOS token, or nothing.
  virtual std::vector<int32_t> opening_tokens() const = 0;

  // Whether encoding puts a space before the text, which decoding a whole text takes off again.
  virtual bool adds_leading_space() const = 0;
};

// Reads tokenizer.json, and the added tokens of tokenizer_config.json if it is there. Qwen's
// vocab.json and merges.txt may stand in for the first.
std::unique_ptr<Tokenizer> load_tokenizer(const ModelFiles& files);

// Fails, naming the file that the tokenizer came from, unless the id is below `vocabulary`.
int32_t require_token(const Tokenizer& tokenizer, const ModelFiles& files, std::string_view name,
                      int32_t vocabulary);

// Each byte is its own id. For models with random weights.
std::unique_ptr<Tokenizer> make_byte_tokenizer();

}  // namespace sloop
