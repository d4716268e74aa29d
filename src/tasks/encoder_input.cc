#include "tasks/encoder_input.h"

#include <algorithm>
#include <deque>
#include <future>
#include <utility>

namespace sloop {

void EncoderInputs::add(EncoderInput input) {
  tokens_ += input.tokens.size();
  for (const MediaSpan& span : input.media) {
    image_bytes_ += span.skipped == 0 ? span.input->host_bytes : 0;
  }
  if (image_bytes_ > kMaxRequestImageBytes) {
    fail("a request's images may have {} MiB of pixels in all; send several",
         kMaxRequestImageBytes >> 20);
  }
  inputs_.push_back(std::move(input));
  if (size() > kMaxInputs || tokens_ > kMaxRequestTokens) {
    fail("a request may have {} inputs and {} tokens in all; send several", kMaxInputs,
         kMaxRequestTokens);
  }
}

void tokenize_each(size_t count, const std::function<std::vector<int32_t>(size_t)>& tokenize,
                   const std::function<void(size_t, std::vector<int32_t>)>& use) {
  constexpr size_t kRunInputs = 16;
  constexpr size_t kMostRuns = 8;  // Under way at once.
  const auto tokenize_run = [&](size_t first) {
    std::vector<std::vector<int32_t>> run;
    for (size_t index = first; index < std::min(first + kRunInputs, count); ++index) {
      run.push_back(tokenize(index));
    }
    return run;
  };
  std::deque<std::future<std::vector<std::vector<int32_t>>>> runs;
  for (size_t begun = 0, used = 0; used < count; runs.pop_front()) {
    for (; begun < count && runs.size() < kMostRuns; begun += kRunInputs) {
      runs.push_back(
          std::async(begun == 0 ? std::launch::deferred : std::launch::async, tokenize_run, begun));
    }
    for (std::vector<int32_t>& tokens : runs.front().get()) {
      use(used++, std::move(tokens));
    }
  }
}

void refuse_length(size_t index, size_t tokens, int limit) {
  throw BadItem(
      index,
      fmt::format("has {} tokens, but this model's maximum context length is {}", tokens, limit),
      /*is_too_long=*/true);
}

}  // namespace sloop
