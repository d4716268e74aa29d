#pragma once

#include "backends/cuda/context.h"
#include "ops/draft.h"

namespace sloop::cuda {

void copy_rows(const Context& context, const CopyRows& op);
void join_hidden(const Context& context, const JoinHidden& op);
void carry_hidden(const Context& context, const CarryHidden& op);
void stage_drafts(const Context& context, const StageDrafts& op);

}  // namespace sloop::cuda
