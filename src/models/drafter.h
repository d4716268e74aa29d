#pragma once

// What the engine sees of a model that guesses the next tokens of a larger one, its target.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

#include "base/tensor.h"
#include "ops/batch.h"

namespace sloop {

enum class DrafterChoice : uint8_t {
  none,
  automatic,  // The draft model if one is named, or else the checkpoint's MTP head if it has one.
  mtp,
  dflash,  // A DFlash or DSpark draft model.
};

struct DrafterInfo {
  std::string name;  // "mtp", "dflash" or "dspark"
  int max_drafts = 0;
  int common_tokens = 0;    // See DraftRequest::common_only. It may be the whole vocabulary.
  size_t weight_bytes = 0;  // Of its own. ModelInfo::weight_bytes includes them.
};

// Asks for the drafts of a batch that is about to be verified. Each of its first `segments` has
// 1 + `drafts` rows, of which the first holds the pending token.
struct DraftRequest {
  Row* rows = nullptr;  // The batch's own. The drafts become their tokens.
  int segments = 0;
  int drafts = 0;
  // Read only the head's rows for the first DrafterInfo::common_tokens. A tokenizer numbers its
  // tokens by how often it met them, so that suits most English and code, and few other scripts.
  bool common_only = false;
  // Calls ops that pick tokens[i], in back-end memory, from row i of F32 logits. That row is for
  // draft (first + i) / segments of segment (first + i) % segments.
  std::function<void(const Tensor& logits, int first, int32_t* tokens)> choose;
};

}  // namespace sloop
