#include "backends/cpu/patches.h"

namespace sloop::cpu {

void cut_patches(ThreadPool& pool, const CutPatches& op) {
  pool.for_each(op.output.rows, [&](int row) {
    for (int column = 0; column < op.output.columns; ++column) {
      op.output.row<float>(row)[column] = op.value(row, column / 3, column % 3);
    }
  });
}

}  // namespace sloop::cpu
