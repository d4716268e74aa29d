#pragma once

#include <memory>

#include "models/blocks/decoder.h"
#include "models/drafts/draft_network.h"

namespace sloop {

// Whether the family has an MTP head and the checkpoint holds it. Saving through transformers
// loses the tensors, whatever the config goes on saying.
bool has_mtp(const Decoder& target, const WeightSource& source);

// The checkpoint's multi-token prediction head: one more layer, which takes a token and the hidden
// state that predicted it, and predicts the next token.
std::unique_ptr<DraftNetwork> build_mtp(const Decoder& target, ModelBuilder& builder);

}  // namespace sloop
