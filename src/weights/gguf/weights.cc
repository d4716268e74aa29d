#include "weights/gguf/weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/printable.h"

namespace sloop::gguf {
namespace {

// GGUF drops dimensions of size 1.
Shape squeezed(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

// Where each of `count` items is stored. Empty if each is in its own place.
std::vector<int> stored_places(const Transposition& order, int count, const TensorEntry& entry) {
  if (order.changes_nothing()) {
    return {};
  }
  const int tile = order.outer * order.inner * order.run;
  if (count < order.first || (count - order.first) % tile != 0) {
    fail("{}: tensor {} does not hold whole heads", entry.origin, printable(entry.name));
  }
  std::vector<int> places(count);
  std::iota(places.begin(), places.end(), 0);
  for (int index = order.first; index < count; ++index) {
    const int run = (index - order.first) % tile / order.run;
    const int stored_run = run % order.inner * order.outer + run / order.inner;
    places[index] += (stored_run - run) * order.run;
  }
  return places;
}

MatrixPart as_part(const TensorView& view, int rows, int columns) {
  const TensorEntry& entry = *view.entry;
  const TensorType& type = entry.known_type();
  if (columns % type.block_columns != 0) {
    fail("{}: tensor {} is quantised across its rows", entry.origin, printable(entry.name));
  }
  return {.rows = rows,
          .data = entry.bytes.data(),
          .type = type.scalar,
          .encoding = type.encoding,
          .first_row = static_cast<int>(view.first_row),
          .row_order = stored_places(view.row_order, rows, entry),
          .column_order = stored_places(view.column_order, columns, entry)};
}

void restore_values(const TensorView& view, std::vector<float>& values) {
  for (float& value : values) {
    if (view.value == StoredValue::plus_one) {
      value -= 1;
    } else if (view.value == StoredValue::minus_exp) {
      if (!(value <= 0)) {
        fail("{}: tensor {} holds {}, but a rate of decay is negative", view.entry->origin,
             printable(view.entry->name), value);
      }
      value = std::log(-value);
    }
  }
}

}  // namespace

Weights::Weights(std::shared_ptr<const File> file)
    : file_(std::move(file)), views_(name_tensors(*file_, read_geometry(*file_))) {}

const TensorView& Weights::find(const std::string& name, const Shape& shape) const {
  const auto found = views_.find(name);
  if (found == views_.end()) {
    fail("{} has no tensor for {}, which its settings call for", file_->origin(), name);
  }
  const TensorView& view = found->second;
  Shape stored = view.entry->shape;
  stored.front() = view.rows;
  if (view.value == StoredValue::folded) {
    stored = {std::reduce(stored.begin(), stored.end(), int64_t{1}, std::multiplies())};
  }
  if (squeezed(stored) != squeezed(shape)) {
    fail("{}: tensor {} gives {} the shape [{}], but the settings imply [{}]", view.entry->origin,
         printable(view.entry->name), name, fmt::join(stored, ", "), fmt::join(shape, ", "));
  }
  return view;
}

bool Weights::differ(const std::string& first, const std::string& second) const {
  if (first == second || !has(first) || !has(second)) {
    return false;
  }
  const bool equal =
      std::ranges::equal(views_.at(first).entry->bytes, views_.at(second).entry->bytes);
  drop_pages();
  return !equal;
}

MatrixPart Weights::matrix(const std::string& name, int rows, int columns) const {
  return as_part(find(name, {rows, columns}), rows, columns);
}

MatrixPart Weights::stacked(const std::string& name, int count, int rows, int columns) const {
  return as_part(find(name, {count, rows, columns}), count * rows, columns);
}

std::vector<float> Weights::values(const std::string& name, const Shape& shape,
                                   Distribution /*random*/) const {
  const TensorView& view = find(name, shape);
  const TensorEntry& entry = *view.entry;
  const int64_t count = std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
  if (count > std::numeric_limits<int>::max()) {
    fail("{}: tensor {} is too large to be a table of numbers", entry.origin,
         printable(entry.name));
  }
  // A plain list is one column, since its order is one of rows.
  const bool is_column = entry.shape.size() == 1 && entry.known_type().encoding == Encoding::plain;
  const int columns = is_column ? 1 : static_cast<int>(entry.shape.back());
  const int rows = static_cast<int>(count) / columns;
  const MatrixSource source{.parts = {as_part(view, rows, columns)}, .columns = columns};

  std::vector<float> values(count);
  for (int row = 0; row < rows; ++row) {
    source.read_row(row, std::span(values).subspan(static_cast<size_t>(row) * columns));
  }
  restore_values(view, values);
  return values;
}

}  // namespace sloop::gguf
