#include "engine/reply_constraint.h"

#include <algorithm>
#include <exception>

#include "base/error.h"
#include "ops/sample.h"

namespace sloop {

template <typename Call>
void ReplyConstraint::guard(Call call) {
  if (error_) {
    return;
  }
  try {
    call();
  } catch (const std::exception& error) {
    error_ = error.what();
  }
}

void ReplyConstraint::fill_masks(std::span<const int32_t> drafts, int words,
                                 std::span<uint32_t> masks, std::vector<bool>& limited) {
  limited.assign(1 + drafts.size(), false);
  guard([&] {
    int accepted = 0;
    limited[0] = constraint_->fill_mask(masks.first(words));
    for (const int32_t draft : drafts) {
      if (draft >= words * kMaskWordBits || std::ranges::count(stop_tokens_, draft) > 0 ||
          !constraint_->accept(draft)) {
        break;
      }
      ++accepted;
      limited[accepted] =
          constraint_->fill_mask(masks.subspan(static_cast<size_t>(accepted) * words, words));
    }
    if (accepted > 0) {
      constraint_->rewind(accepted);
    }
  });
}

void ReplyConstraint::follow(int32_t token, bool drawn) {
  guard([&] {
    if (!constraint_->accept(token) && drawn) {
      fail("the output format allows none of the tokens that the model can give here");
    }
  });
}

}  // namespace sloop
