#pragma once

#include <span>

#include "models/media.h"
#include "ops/batch.h"

namespace sloop {

// Sets the positions of `rows`, the first of which has that index in its sequence. The media are
// those of the whole prompt, in order.
void place_rows(std::span<const MediaSpan> media, int first, std::span<Row> rows);

}  // namespace sloop
