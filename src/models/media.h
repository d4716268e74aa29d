#pragma once

// Rows of a prompt that a Tower makes from an image, a video or a recording.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "media/digest.h"

namespace sloop {

// What a tower sees whole: an image, a pair of frames, a stretch of sound. Each tower derives its
// own, to hold the pixels or features on the host.
struct MediaInput {
  virtual ~MediaInput() = default;

  MediaDigest digest{};  // Of all that its rows depend on, apart from the weights.
  int32_t token = 0;     // The placeholder that stands in each of its rows.
  int rows = 0;
  // If the rows are a grid, line after line, its width. From position p they then have the
  // positions (p, p + line, p + column), and text resumes after the highest. 0: they count as text.
  int grid_width = 0;
  size_t host_bytes = 0;
};

// Consecutive rows of one input in a prompt. Those of a grid are all of it.
struct MediaSpan {
  std::shared_ptr<const MediaInput> input;
  int skipped = 0;  // Of the input's rows, those that come before.
  int rows = 0;
  int first = 0;  // Its index in the prompt.

  [[nodiscard]] int end() const { return first + rows; }
};

// A file becomes a series of these: some markup, and then rows if there is an input.
struct MediaPiece {
  std::string markup;
  MediaSpan span;

  static MediaPiece whole(std::shared_ptr<const MediaInput> input, std::string markup = "") {
    const int rows = input->rows;
    return {std::move(markup), {.input = std::move(input), .rows = rows}};
  }

  // For a prompt that has just had the markup.
  void append_rows(std::vector<int32_t>& tokens, std::vector<MediaSpan>& media) const {
    if (span.input) {
      media.push_back(span);
      media.back().first = static_cast<int>(tokens.size());
      tokens.insert(tokens.end(), span.rows, span.input->token);
    }
  }
};

}  // namespace sloop
