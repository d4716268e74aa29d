#pragma once

#include "backends/cpu/thread_pool.h"
#include "ops/draft.h"

namespace sloop::cpu {

void copy_rows(const CopyRows& op);
void join_hidden(ThreadPool& pool, const JoinHidden& op);
void carry_hidden(const CarryHidden& op);
void stage_drafts(const StageDrafts& op);

}  // namespace sloop::cpu
