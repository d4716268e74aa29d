#include "models/media_positions.h"

#include <algorithm>

namespace sloop {
namespace {

int positions_taken(const MediaSpan& span) {
  const int width = span.input->grid_width;
  return width == 0 ? span.rows : std::max(width, span.rows / width);
}

}  // namespace

void place_rows(std::span<const MediaSpan> media, int first, std::span<Row> rows) {
  auto next = media.begin();
  int lag = 0;  // Of positions behind indices, from the media before `next`.
  for (int index = first; index < first + std::ssize(rows); ++index) {
    for (; next != media.end() && next->end() <= index; ++next) {
      lag += next->rows - positions_taken(*next);
    }
    if (next == media.end() || index < next->first || next->input->grid_width == 0) {
      rows[index - first].positions.fill(index - lag);
    } else {
      const int start = next->first - lag;
      const int cell = index - next->first;
      const int width = next->input->grid_width;
      rows[index - first].positions = {start, start + cell / width, start + cell % width};
    }
  }
}

}  // namespace sloop
