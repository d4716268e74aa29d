#pragma once

// A policy's values as NumPy's, and back. All of it needs the GIL.

#include <nanobind/ndarray.h>

#include <initializer_list>
#include <memory>
#include <utility>
#include <vector>

#include "models/policy/input.h"
#include "python/native/interpreter.h"
#include "tasks/policy/observation.h"

namespace sloop::python {

template <typename... Constraints>
using InputArray = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu, Constraints...>;

template <typename Value>
std::vector<Value> to_vector(const InputArray<Value>& array) {
  return {array.data(), array.data() + array.size()};
}

// The array takes the values over.
template <typename Value>
nb::object to_numpy(std::vector<Value> values, std::initializer_list<size_t> shape) {
  auto owned = std::make_unique<std::vector<Value>>(std::move(values));
  const nb::capsule owner(owned.get(), [](void* pointer) noexcept {
    delete static_cast<std::vector<Value>*>(pointer);
  });
  return nb::cast(nb::ndarray<nb::numpy, Value>(owned.release()->data(), shape, owner));
}

template <typename Value>
nb::object to_numpy(std::vector<Value> values) {
  const size_t size = values.size();
  return to_numpy(std::move(values), {size});
}

// Each is uint8 or float32, [height, width, 3].
std::vector<Frame> to_frames(const std::vector<InputArray<>>& arrays);
nb::list from_frames(std::vector<Frame> frames);

// An observation that refers to Python's arrays, and keeps them alive.
class BorrowedObservation {
 public:
  // A key is bytes. A value is an array, a text as bytes, or a str that says what else it is.
  explicit BorrowedObservation(const nb::dict& fields);

  [[nodiscard]] const Observation& get() const { return observation_; }

 private:
  std::vector<InputArray<>> arrays_;
  Observation observation_;
};

}  // namespace sloop::python
