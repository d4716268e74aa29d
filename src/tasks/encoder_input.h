#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <string>
#include <vector>

#include "base/error.h"
#include "models/media.h"
#include "ops/encoder.h"

namespace sloop {

// Limits on one request.
inline constexpr size_t kMaxInputs = 8192;
inline constexpr size_t kMaxRequestTokens = size_t{1} << 22;
inline constexpr size_t kMaxRequestImageBytes = size_t{512} << 20;  // Decoded and resized.

// One sequence that gives one vector.
struct EncoderInput {
  std::vector<int32_t> tokens;
  RowRange pooled;
  int second_text = 0;  // Where that of a pair starts. 0: there is none.
  std::vector<MediaSpan> media;
};

// The inputs of one request.
class EncoderInputs {
 public:
  // Fails past the limits.
  void add(EncoderInput input);

  [[nodiscard]] size_t size() const { return inputs_.size(); }
  [[nodiscard]] const EncoderInput& operator[](size_t index) const { return inputs_[index]; }
  [[nodiscard]] size_t tokens() const { return tokens_; }
  [[nodiscard]] size_t bytes() const { return tokens_ * sizeof(int32_t) + image_bytes_; }

 private:
  std::vector<EncoderInput> inputs_;
  size_t tokens_ = 0;
  size_t image_bytes_ = 0;
};

// Calls `use` with each index below `count`, in order, and with what `tokenize` gives for it. That
// runs a little ahead on several threads, since one takes longer than a GPU needs for a small
// model.
void tokenize_each(size_t count, const std::function<std::vector<int32_t>(size_t)>& tokenize,
                   const std::function<void(size_t, std::vector<int32_t>)>& use);

// Why one item of a request cannot run. The message goes on from whatever the caller calls it.
class BadItem : public Error {
 public:
  BadItem(size_t item_index, const std::string& complaint, bool is_too_long = false)
      : Error(complaint), index(item_index), too_long(is_too_long) {}

  size_t index;
  bool too_long;
};

[[noreturn]] void refuse_length(size_t index, size_t tokens, int limit);

// Gets [inputs, width], or else an error. It is called once, on the model's thread, and must be
// quick.
using EncoderDone = std::function<void(std::vector<float> vectors, std::exception_ptr error)>;

}  // namespace sloop
