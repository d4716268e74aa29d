#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "weights/weight_source.h"

namespace sloop::package {

// A source that remembers which tensors a model has asked of it, which are those that its package
// must hold. Reading through it is for one thread at a time.
class TensorLog final : public WeightSource {
 public:
  struct Matrix {
    Shape shape;
    MatrixPart part;
  };
  struct Values {
    Shape shape;
    std::vector<float> values;
  };

  explicit TensorLog(const WeightSource& source) : source_(source) {}

  [[nodiscard]] const WeightSource& source() const { return source_; }
  [[nodiscard]] const std::map<std::string, Matrix>& matrices() const { return matrices_; }
  [[nodiscard]] const std::map<std::string, Values>& small_tensors() const { return values_; }
  // Of the tensor that a part came from, or a slice of one.
  [[nodiscard]] const std::string& name_of(const MatrixPart& part) const {
    return names_.at(part.seed);
  }

  [[nodiscard]] bool has(const std::string& name) const override { return source_.has(name); }
  [[nodiscard]] bool differ(const std::string& first, const std::string& second) const override {
    return source_.differ(first, second);
  }
  [[nodiscard]] MatrixPart matrix(const std::string& name, int rows, int columns) const override {
    return note(name, {{rows, columns}, source_.matrix(name, rows, columns)});
  }
  [[nodiscard]] MatrixPart stacked(const std::string& name, int count, int rows,
                                   int columns) const override {
    return note(name, {{count, rows, columns}, source_.stacked(name, count, rows, columns)});
  }
  [[nodiscard]] std::vector<float> values(const std::string& name, const Shape& shape,
                                          Distribution random) const override {
    return (values_[name] = {shape, source_.values(name, shape, random)}).values;
  }
  [[nodiscard]] std::vector<std::filesystem::path> files() const override {
    return source_.files();
  }
  void drop_pages() const override { source_.drop_pages(); }

 private:
  // Each random tensor has a seed of its own. A stored one has no use for it, and gets one here.
  MatrixPart note(const std::string& name, Matrix read) const {
    if (read.part.data != nullptr) {
      read.part.seed = names_.size();
    }
    names_[read.part.seed] = name;
    return (matrices_[name] = std::move(read)).part;
  }

  const WeightSource& source_;
  mutable std::map<std::string, Matrix> matrices_;
  mutable std::map<std::string, Values> values_;
  mutable std::map<uint64_t, std::string> names_;
};

}  // namespace sloop::package
