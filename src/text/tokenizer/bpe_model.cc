#include "text/tokenizer/bpe_model.h"

#include <algorithm>

#include "base/error.h"
#include "text/marked_text.h"
#include "text/utf8.h"

namespace sloop {
namespace {

// In a byte-level vocabulary a printable Latin-1 byte is spelled as itself, and the 68 others as
// U+0100 and up.
class ByteAlphabet {
 public:
  ByteAlphabet() {
    int32_t next_spare = 0x100;
    for (int byte = 0; byte < 256; ++byte) {
      const bool printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      const int32_t code = printable ? byte : next_spare++;
      letters_[byte] = to_utf8(code);
      bytes_[code] = static_cast<char>(byte);
    }
  }

  std::string spell(std::string_view bytes) const {
    std::string name;
    for (const char byte : bytes) {
      name += letters_[static_cast<uint8_t>(byte)];
    }
    return name;
  }

  // A name that is not in this alphabet stands for itself.
  std::string read(std::string_view name) const {
    std::string bytes;
    for (size_t position = 0; position < name.size();) {
      const auto [code, size] = character_at(name, position);
      if (code < 0 || code >= std::ssize(bytes_) || !bytes_[code]) {
        return std::string(name);
      }
      bytes += *bytes_[code];
      position += size;
    }
    return bytes;
  }

 private:
  std::array<std::string, 256> letters_;
  std::array<std::optional<char>, 256 + 68> bytes_;
};

const ByteAlphabet& alphabet() {
  static const ByteAlphabet instance;
  return instance;
}

}  // namespace

BpeModel::BpeModel(std::span<const Entry> vocabulary, std::span<const Pair> merges,
                   const Options& options)
    : byte_level_(options.byte_level),
      ignore_merges_(options.ignore_merges),
      fuse_unknown_(options.fuse_unknown),
      ids_(vocabulary.size()),
      merges_(merges.size()) {
  int32_t size = 0;
  for (const auto& [name, id] : vocabulary) {
    letters_.insert(letters_.end(), name.begin(), name.end());
    size = std::max(size, id + 1);
  }
  names_.resize(size);
  const char* next_name = letters_.data();
  for (const auto& [name, id] : vocabulary) {
    names_[id] = {next_name, name.size()};
    ids_.set(names_[id], id);
    next_name += name.size();
  }

  for (int byte = 0; byte < 256; ++byte) {
    if (byte_level_) {
      byte_ids_[byte] = find(alphabet().spell(std::string(1, static_cast<char>(byte))));
    } else if (options.byte_fallback) {
      byte_ids_[byte] = find(fmt::format("<0x{:02X}>", byte));
    }
  }
  if (options.unknown_token) {
    unknown_ = find(*options.unknown_token);
  }
  add_merges(merges);
}

void BpeModel::add_merges(std::span<const Pair> merges) {
  const auto id_of = [&](std::string_view name) {
    const std::optional<int32_t> id = find(name);
    if (!id) {
      fail("a merge needs the token '{:.100}', which is not in the vocabulary", name);
    }
    return *id;
  };
  std::string joined;
  for (const auto& [left, right] : merges) {
    joined.assign(left).append(right);
    merges_.add(id_of(left), id_of(right), id_of(joined));
  }
}

void BpeModel::encode_word(std::string_view word, std::vector<int32_t>& tokens) const {
  if (ignore_merges_) {
    if (const auto whole = byte_level_ ? find(alphabet().spell(word)) : find(word)) {
      tokens.push_back(*whole);
      return;
    }
  }
  const size_t begin = tokens.size();
  start_word(word, tokens);
  merges_.apply(tokens, begin);
}

void BpeModel::start_word(std::string_view word, std::vector<int32_t>& tokens) const {
  bool unknown_waits = false;
  const auto flush_unknown = [&] {
    if (std::exchange(unknown_waits, false)) {
      tokens.push_back(*unknown_);
    }
  };

  for (size_t position = 0; position < word.size();) {
    const std::string_view unit =
        word.substr(position, byte_level_ ? 1 : character_at(word, position).size);
    position += unit.size();
    if (const auto id = byte_level_ ? byte_ids_[static_cast<uint8_t>(unit[0])] : find(unit)) {
      flush_unknown();
      tokens.push_back(*id);
    } else if (!add_bytes(unit, tokens) && unknown_) {
      if (!fuse_unknown_) {
        flush_unknown();
      }
      unknown_waits = true;
    }
  }
  flush_unknown();
}

// Adds a token for every byte, or none.
bool BpeModel::add_bytes(std::string_view bytes, std::vector<int32_t>& tokens) const {
  const auto id_of = [&](uint8_t byte) { return byte_ids_[byte]; };
  if (!std::ranges::all_of(bytes, [&](char byte) { return id_of(byte).has_value(); })) {
    return false;
  }
  for (const char byte : bytes) {
    tokens.push_back(*id_of(byte));
  }
  return true;
}

std::vector<std::string> BpeModel::decode_vocabulary() const {
  std::vector<std::string> decoded;
  decoded.reserve(names_.size());
  const MarkedText space(" ", Origin::markup);
  for (const std::string_view name : names_) {
    decoded.push_back(byte_level_
                          ? alphabet().read(name)
                          : replace_all({name, Origin::markup}, kVisibleSpace, space).bytes());
  }
  for (int byte = 0; byte < 256; ++byte) {
    if (byte_ids_[byte]) {
      decoded[*byte_ids_[byte]].assign(1, static_cast<char>(byte));
    }
  }
  return decoded;
}

}  // namespace sloop
