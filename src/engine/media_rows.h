#pragma once

// What a prompt's media mean for the names of its prefixes.

#include <cstdint>
#include <span>
#include <vector>

#include "models/media.h"

namespace sloop {

// Makes the tokens fit to name a prefix: each row of media becomes a negative number, made of 31
// bits of its digest, which take turns.
void mark_media(std::span<const MediaSpan> media, std::span<int32_t> tokens);

}  // namespace sloop
