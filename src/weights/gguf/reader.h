#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

#include "base/error.h"

namespace sloop::gguf {

// Goes through little-endian bytes, and fails where it would pass their end.
class Reader {
 public:
  // `origin` names the bytes in errors, and must outlive the reader.
  Reader(std::span<const std::byte> bytes, std::string_view origin)
      : bytes_(bytes), origin_(origin) {}

  [[nodiscard]] size_t position() const { return position_; }
  [[nodiscard]] std::string_view origin() const { return origin_; }
  // What was read from `start` on.
  [[nodiscard]] std::span<const std::byte> since(size_t start) const {
    return bytes_.subspan(start, position_ - start);
  }

  void require(uint64_t count, size_t item_bytes) const {
    if (count > (bytes_.size() - position_) / item_bytes) {
      fail("{} is cut short or damaged: at byte {} of {}, its header calls for more than is left",
           origin_, position_, bytes_.size());
    }
  }

  std::span<const std::byte> take(uint64_t count, size_t item_bytes = 1) {
    require(count, item_bytes);
    const size_t start = position_;
    position_ += count * item_bytes;
    return since(start);
  }

  template <typename Number>
  Number number() {
    Number value{};
    std::memcpy(&value, take(sizeof(value)).data(), sizeof(value));
    return value;
  }

  // A 64-bit length, then that many bytes.
  std::string_view text() {
    const std::span<const std::byte> letters = take(number<uint64_t>());
    return {reinterpret_cast<const char*>(letters.data()), letters.size()};
  }

 private:
  std::span<const std::byte> bytes_;
  std::string_view origin_;
  size_t position_ = 0;
};

}  // namespace sloop::gguf
