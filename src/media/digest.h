#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>

namespace sloop {

using MediaDigest = std::array<uint8_t, 32>;

// The SHA-256 of the parts, each after its length.
MediaDigest digest_media(std::initializer_list<std::span<const std::byte>> parts);

}  // namespace sloop
