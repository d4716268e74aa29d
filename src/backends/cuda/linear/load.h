#pragma once

#include <memory>
#include <vector>

#include "backends/cuda/context.h"
#include "base/work_queue.h"

namespace sloop::cuda {

// Moves matrices to the card. One core reads a mapped file several times more slowly than the bus
// carries it, so each of many threads takes slabs of rows through pinned memory and a stream of its
// own. It holds a few megabytes of host and card memory for each thread.
class MatrixLoader {
 public:
  explicit MatrixLoader(const Context& context);
  MatrixLoader(const MatrixLoader&) = delete;
  MatrixLoader& operator=(const MatrixLoader&) = delete;
  ~MatrixLoader();

  // The matrix is whole when this returns.
  std::unique_ptr<Matrix> load(const MatrixSource& source);

 private:
  class Channel;

  const Context& context_;
  std::vector<std::unique_ptr<Channel>> channels_;  // One for each thread, made on first use.
  WorkQueue threads_;
};

}  // namespace sloop::cuda
