#include "engine/step_buffer.h"

#include <algorithm>

namespace sloop {
namespace {

constexpr size_t kTableAlignment = 16;

template <typename Element>
size_t table_bytes(size_t count) {
  return round_up(count * sizeof(Element), kTableAlignment);
}

}  // namespace

size_t StepBuffer::bytes(const BatchLimits& limits) {
  return table_bytes<Row>(std::max(limits.prompt_rows, limits.generated_rows)) +
         table_bytes<Segment>(limits.sequences) + table_bytes<int32_t>(limits.outputs) +
         table_bytes<SampleRow>(limits.outputs);
}

template <typename Element>
Element* StepBuffer::append(const std::vector<Element>& table) {
  const size_t offset = packed_.size();
  packed_.resize(offset + table_bytes<Element>(table.size()));
  std::ranges::copy(std::as_bytes(std::span(table)), packed_.data() + offset);
  return reinterpret_cast<Element*>(device_.data() + offset);
}

StepBuffer::Uploaded StepBuffer::upload(RowRole role, const Tables& tables) {
  const BatchShape shape{
      .role = role,
      .rows = static_cast<int>(tables.rows.size()),
      .segments = static_cast<int>(tables.segments.size()),
      .longest_segment = std::ranges::max(tables.segments, {}, &Segment::row_count).row_count,
      .outputs = static_cast<int>(tables.output_rows.size()),
      .tentative = tables.tentative};
  packed_.clear();
  Row* rows = append(tables.rows);
  const Uploaded uploaded{.batch = {.shape = shape,
                                    .rows = rows,
                                    .segments = append(tables.segments),
                                    .output_rows = append(tables.output_rows)},
                          .rows = rows,
                          .draws = append(tables.draws),
                          .draw_count = static_cast<int>(tables.draws.size())};
  device_.upload(packed_);
  return uploaded;
}

}  // namespace sloop
