#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/executor.h"
#include "engine/recording_cache.h"
#include "engine/sampler.h"
#include "engine/step_buffer.h"
#include "models/model.h"

namespace sloop {

// What the device does before and after a step with drafts: the model's drafter writes its guesses
// into the step's rows, and recurrent state takes in the rows that are kept.
class DraftRunner {
 public:
  // All must outlive it.
  DraftRunner(const Model& model, const EngineOptions& options, const Caches& caches,
              const Sampler& sampler, RecordingCache& recordings);

  static size_t bytes(const EngineOptions& options);
  [[nodiscard]] DraftFacts facts() const;

  // Fails unless the feeds' drafts are as Feed describes them.
  void check(RowRole role, std::span<const Feed> feeds) const;
  // Comes between the step's upload and its forward pass. Returns the feeds for the sampler, valid
  // until the next call. Only for a constraint's sake does it wait, and give them the real drafts.
  std::span<const Feed> draft(std::span<const Feed> feeds, const StepBuffer::Tables& tables,
                              const StepBuffer::Uploaded& step);
  // For the same step: how many rows of each feed to keep.
  void commit(std::span<const int32_t> kept);

 private:
  void upload_guesses(const StepBuffer::Tables& tables, const DraftRequest& request);
  void read_drafts(const DraftRequest& request);

  const Model& model_;
  Caches caches_;
  const Sampler& sampler_;
  RecordingCache& recordings_;
  int most_rows_;
  DeviceArray<SampleRow> guesses_;  // In the order of DraftRequest::choose.
  DeviceArray<int32_t> kept_;

  // Of the last step.
  Batch batch_;
  std::vector<Feed> feeds_;
  std::vector<int32_t> tokens_;
};

}  // namespace sloop
