#pragma once

// What a prompt's media mean for the positions of its rows and for the names of its prefixes.

#include <cstdint>
#include <span>
#include <vector>

#include "models/media.h"
#include "ops/batch.h"

namespace sloop {

// Sets the positions of `rows`, the first of which has that index in its sequence. The media are
// those of the whole prompt, in order.
void place_rows(std::span<const MediaSpan> media, int first, std::span<Row> rows);

// Makes the tokens fit to name a prefix: each row of media becomes a negative number, made of 31
// bits of its digest, which take turns.
void mark_media(std::span<const MediaSpan> media, std::span<int32_t> tokens);

}  // namespace sloop
