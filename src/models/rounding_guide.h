#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "models/calibration.h"
#include "weights/matrix_source.h"

namespace sloop {

// How a matrix meets the residual stream.
enum class StreamUse : uint8_t {
  none,
  reads,  // Through the norm that was loaded last.
  writes,
};

// Tells q4's quantiser which columns of a matrix take large inputs. A handful can carry most of an
// input's energy. Where no calibration text has measured them, they are guessed from the marks that
// they leave in the weights. It must be shown all of a model's matrices, in the order of the build.
class RoundingGuide {
 public:
  // `measured` must outlive the guide.
  explicit RoundingGuide(const ModelImportance& measured) : measured_(&measured) {}

  void note_norm(const std::vector<float>& gains) { gains_ = gains; }
  // Later matrices belong to another model, with a stream of its own.
  void forget_stream() { loudness_.clear(); }

  // For MatrixSource::importance.
  std::vector<float> importance(const MatrixSource& source, StreamUse stream_use);

 private:
  [[nodiscard]] std::vector<float> guess_for_reader() const;
  std::vector<float> guess_for_writer(const MatrixSource& source);

  const ModelImportance* measured_;
  size_t matrices_seen_ = 0;
  std::vector<float> gains_;
  // For each channel of the stream, the largest row that has written to it, in squares relative
  // to the median row of its matrix.
  std::vector<float> loudness_;
};

}  // namespace sloop
