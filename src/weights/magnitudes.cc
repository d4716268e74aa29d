#include "weights/magnitudes.h"

#include <algorithm>
#include <array>
#include <functional>
#include <future>
#include <numeric>
#include <span>

#include "weights/encodings/part_reader.h"

namespace sloop {
namespace {

// Fills `row_sums` for the rows from `first` on, and returns their sums for each column.
std::vector<float> sum_squares(const MatrixPart& part, int columns, int first,
                               std::span<float> row_sums) {
  constexpr int kLanes = 16;  // Separate sums, so that the loop can be vectorised.
  PartReader reader(part, columns);
  std::vector<float> values(round_up(columns, kLanes));
  std::vector<float> column_sums(values.size());
  for (int row = 0; row < std::ssize(row_sums); ++row) {
    reader.read(first + row, values);
    std::array<float, kLanes> lanes{};
    for (int start = 0; start < columns; start += kLanes) {
      for (int lane = 0; lane < kLanes; ++lane) {
        const float square = values[start + lane] * values[start + lane];
        lanes[lane] += square;
        column_sums[start + lane] += square;
      }
    }
    row_sums[row] = std::accumulate(lanes.begin(), lanes.end(), 0.0F);
  }
  return column_sums;
}

}  // namespace

Magnitudes measure_magnitudes(const MatrixPart& part, int columns) {
  constexpr int kMostStrips = 8;
  constexpr int kLeastStripRows = 256;
  const int strip_rows = std::max(kLeastStripRows, divide_up(part.rows, kMostStrips));
  Magnitudes sums{.rows = std::vector<float>(part.rows), .columns = std::vector<float>(columns)};
  std::vector<std::future<std::vector<float>>> strips;
  for (int first = 0; first < part.rows; first += strip_rows) {
    const auto rows = std::span(sums.rows).subspan(first, std::min(strip_rows, part.rows - first));
    strips.push_back(
        std::async(std::launch::async, sum_squares, std::cref(part), columns, first, rows));
  }
  for (auto& strip : strips) {
    std::ranges::transform(sums.columns, strip.get(), sums.columns.begin(), std::plus());
  }
  return sums;
}

}  // namespace sloop
