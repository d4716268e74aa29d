#include <array>
#include <numeric>

#include "text/tokenizer/tokenizer.h"

namespace sloop {
namespace {

class ByteTokenizer final : public Tokenizer {
 public:
  ByteTokenizer() { std::iota(bytes_.begin(), bytes_.end(), 0); }

  std::vector<int32_t> encode_marked(const MarkedText& text) const override {
    const auto* bytes = reinterpret_cast<const uint8_t*>(text.bytes().data());
    return {bytes, bytes + text.size()};
  }

  std::string_view bytes_of(int32_t token) const override {
    return token >= 0 && token < size() ? std::string_view(&bytes_[token], 1) : std::string_view();
  }

  std::optional<int32_t> find(std::string_view name) const override {
    return name.size() == 1 ? std::optional<int32_t>(static_cast<uint8_t>(name[0])) : std::nullopt;
  }

  void reserve_tokens_in(std::string_view /*markup*/) override {}
  int32_t size() const override { return static_cast<int32_t>(bytes_.size()); }
  bool is_special(int32_t /*token*/) const override { return false; }
  std::vector<int32_t> opening_tokens() const override { return {}; }
  bool adds_leading_space() const override { return false; }

 private:
  std::array<char, 256> bytes_{};
};

}  // namespace

std::unique_ptr<Tokenizer> make_byte_tokenizer() {
  return std::make_unique<ByteTokenizer>();
}

}  // namespace sloop
