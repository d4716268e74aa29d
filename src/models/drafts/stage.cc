#include "models/drafts/stage.h"

namespace sloop {
namespace {

constexpr int kMaskCount = 2;

// The batches of a round share no cache line, so that no kernel can meet an old copy of its own.
int table_stride(const BatchLimits& limits) {
  return round_up(limits.sequences, 32);
}

size_t table_size(const BatchLimits& limits) {
  return static_cast<size_t>(table_stride(limits)) * kMaxGeneratedSegmentRows;
}

}  // namespace

DraftTables::DraftTables(Backend& backend, const BatchLimits& limits)
    : stride(table_stride(limits)),
      drafts(backend, table_size(limits)),
      rows(backend, table_size(limits)),
      segments(backend, kMaskCount * table_size(limits)),
      output_rows(backend, table_size(limits)) {}

size_t DraftTables::bytes(const BatchLimits& limits) {
  return table_size(limits) * (2 * sizeof(int32_t) + sizeof(Row) + kMaskCount * sizeof(Segment));
}

StageDrafts DraftRound::staging(const DraftRows& rows) const {
  const int offset = rows.first * tables_.stride;
  const int mask_offset = rows.mask == Mask::causal ? 0 : tables_.stride;
  return {.batch = pass_.batch,
          .rows = request_.rows,
          .segments = segments(),
          .drafts = tables_.drafts.data(),
          .chosen = chosen_,
          .first_row = rows.first,
          .row_count = rows.count,
          .filler = rows.filler,
          .mask = rows.mask,
          .new_rows = tables_.rows.data() + offset,
          .new_segments = tables_.segments.data() + kMaskCount * offset + mask_offset,
          .new_output_rows = tables_.output_rows.data() + offset};
}

Batch DraftRound::stage(const DraftRows& rows) const {
  const StageDrafts op = staging(rows);
  pass_.backend.stage_drafts(op);
  return {.shape = {.role = RowRole::generated,
                    .rows = segments() * rows.count,
                    .segments = segments(),
                    .longest_segment = rows.count,
                    .outputs = segments() * rows.count},
          .rows = op.new_rows,
          .segments = op.new_segments,
          .output_rows = op.new_output_rows,
          .page_table = pass_.batch.page_table,
          .pages_per_sequence = pass_.batch.pages_per_sequence};
}

void DraftRound::choose(const Tensor& logits) {
  const int first = chosen_ * segments();
  request_.choose(logits, first, tables_.drafts.data() + first);
  chosen_ += logits.rows / segments();
}

}  // namespace sloop
