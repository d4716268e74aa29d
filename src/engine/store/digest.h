#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace sloop {

// XXH3 with 128 bits, most significant byte first. It guards against accidents, not forgery.
using Digest = std::array<uint8_t, 16>;

Digest digest_of(std::span<const std::byte> bytes);

inline Digest digest_of(std::string_view text) {
  return digest_of(std::as_bytes(std::span(text)));
}

}  // namespace sloop
