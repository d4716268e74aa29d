#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "models/encoders/readout.h"
#include "tasks/encoder_model.h"

namespace sloop {

struct RerankRequest {
  std::string query;
  std::vector<std::string> documents;
  std::optional<std::string> instruction;  // A model that takes none ignores it.
  bool truncates = true;                   // Cut a pair that is too long, and do not refuse it.
  int document_tokens = 0;                 // Cut each document to this many first. 0: no limit.
};

struct Ranked {
  size_t index = 0;  // Of the document.
  double logit = 0;
  double score = 0;  // The probability that it is relevant.
};

// A BERT cross-encoder, or a Qwen3 model that answers yes or no.
class Reranker final : public EncoderModel {
 public:
  explicit Reranker(TaskSource task_source);

  // Throws a BadItem for a fault of one document.
  [[nodiscard]] EncoderInputs prepare(const RerankRequest& request) const;
  // Best first. Equals keep their order.
  [[nodiscard]] std::vector<Ranked> finish(std::span<const float> vectors) const;

 private:
  [[nodiscard]] bool is_bert() const { return family() == "bert"; }

  // An input is opening_, the query, between_, the document and closing_.
  std::vector<int32_t> opening_;
  std::vector<int32_t> between_;
  std::vector<int32_t> closing_;
  Readout no_and_yes_;
};

}  // namespace sloop
