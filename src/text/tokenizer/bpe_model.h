#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/tokenizer/flat_map.h"
#include "text/tokenizer/merges.h"

namespace sloop {

// How SentencePiece vocabularies spell a space: U+2581.
inline constexpr std::string_view kVisibleSpace = "\xE2\x96\x81";

// A vocabulary and its merges: turns one word into tokens.
class BpeModel {
 public:
  struct Options {
    // Words start as bytes, each spelled as a printable character. Otherwise they start as
    // characters, in the manner of SentencePiece.
    bool byte_level = false;
    bool byte_fallback = false;  // An unknown character becomes tokens like <0x0A>.
    bool ignore_merges = false;  // A word that is in the vocabulary is taken whole.
    bool fuse_unknown = false;
    std::optional<std::string_view> unknown_token;  // Without one, what is unknown is dropped.
  };
  using Entry = std::pair<std::string_view, int32_t>;
  using Pair = std::pair<std::string_view, std::string_view>;

  BpeModel(std::span<const Entry> vocabulary, std::span<const Pair> merges, const Options& options);
  BpeModel(BpeModel&&) = default;

  void encode_word(std::string_view word, std::vector<int32_t>& tokens) const;

  bool byte_level() const { return byte_level_; }
  std::optional<int32_t> find(std::string_view name) const { return ids_.find(name); }
  // The bytes that each id stands for.
  std::vector<std::string> decode_vocabulary() const;

 private:
  void add_merges(std::span<const Pair> merges);
  void start_word(std::string_view word, std::vector<int32_t>& tokens) const;
  bool add_bytes(std::string_view bytes, std::vector<int32_t>& tokens) const;

  bool byte_level_;
  bool ignore_merges_;
  bool fuse_unknown_;
  std::optional<int32_t> unknown_;
  std::vector<char> letters_;            // Of all names.
  std::vector<std::string_view> names_;  // By id.
  FlatMap<std::string_view, int32_t> ids_;
  std::array<std::optional<int32_t>, 256> byte_ids_;
  Merges merges_;
};

}  // namespace sloop
