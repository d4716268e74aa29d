#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/constraint.h"

namespace sloop {

// A request's Constraint as the engine uses it. Nothing here throws: a fault is kept as error(),
// and from then on every token is allowed.
class ReplyConstraint {
 public:
  ReplyConstraint(std::shared_ptr<Constraint> constraint, std::vector<int32_t> stop_tokens)
      : constraint_(std::move(constraint)), stop_tokens_(std::move(stop_tokens)) {}

  [[nodiscard]] const std::optional<std::string>& error() const { return error_; }

  // Fills a mask of `words` for the next token, and one for the token after each draft. Sets
  // `limited` to whether each one matters. None does after a draft that cannot be accepted.
  void fill_masks(std::span<const int32_t> drafts, int words, std::span<uint32_t> masks,
                  std::vector<bool>& limited);
  // The reply's next token. One that the engine wrote itself is passed over if it does not fit.
  void follow(int32_t token, bool drawn);

 private:
  template <typename Call>
  void guard(Call call);

  std::shared_ptr<Constraint> constraint_;
  std::vector<int32_t> stop_tokens_;
  std::optional<std::string> error_;
};

}  // namespace sloop
