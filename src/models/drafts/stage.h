#pragma once

#include <cstddef>
#include <cstdint>

#include "models/drafter.h"
#include "models/network.h"
#include "ops/memory.h"

namespace sloop {

// Rows of each segment that is being drafted for, counted from its pending token.
struct DraftRows {
  int first = 0;
  int count = 0;
  int32_t filler = 0;  // Stands in for drafts that are not chosen yet.
  Mask mask = Mask::causal;
};

// The back end's memory for a round's drafts, and for the batches that a drafter runs.
struct DraftTables {
  DraftTables(Backend& backend, const BatchLimits& limits);

  static size_t bytes(const BatchLimits& limits);

  int stride;  // Entries from the tables of one first row to those of the next.
  DeviceArray<int32_t> drafts;
  DeviceArray<Row> rows;
  DeviceArray<Segment> segments;
  DeviceArray<int32_t> output_rows;
};

// One round of drafting, which goes from the first draft of every segment to the last.
class DraftRound {
 public:
  // `pass` is the one that will verify the drafts.
  DraftRound(const Pass& pass, const DraftRequest& request, const DraftTables& tables)
      : pass_(pass), request_(request), tables_(tables) {}

  [[nodiscard]] int segments() const { return request_.segments; }
  [[nodiscard]] int drafts() const { return request_.drafts; }
  [[nodiscard]] bool common_only() const { return request_.common_only; }

  // A batch of those rows, with the drafts chosen so far. Its outputs are every segment's first
  // row, then every segment's second, and so on.
  [[nodiscard]] Batch stage(const DraftRows& rows) const;
  // Chooses the next drafts from logits in that same order.
  void choose(const Tensor& logits);
  // Puts the drafts into the batch that verifies them.
  void finish() const { pass_.backend.stage_drafts(staging({})); }

 private:
  [[nodiscard]] StageDrafts staging(const DraftRows& rows) const;

  const Pass& pass_;
  const DraftRequest& request_;
  const DraftTables& tables_;
  int chosen_ = 0;
};

}  // namespace sloop
