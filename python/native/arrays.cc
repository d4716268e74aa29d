#include "python/native/arrays.h"

#include <array>

#include "base/error.h"
#include "python/native/bindings.h"

namespace sloop::python {
namespace {

Field to_field(const InputArray<>& array) {
  using enum ElementType;
  constexpr nb::dlpack::dtype kHalf{static_cast<uint8_t>(nb::dlpack::dtype_code::Float), 16, 1};
  const std::array<std::pair<nb::dlpack::dtype, ElementType>, 12> types = {
      {{nb::dtype<bool>(), boolean},
       {nb::dtype<uint8_t>(), u8},
       {nb::dtype<int8_t>(), i8},
       {nb::dtype<uint16_t>(), u16},
       {nb::dtype<int16_t>(), i16},
       {nb::dtype<uint32_t>(), u32},
       {nb::dtype<int32_t>(), i32},
       {nb::dtype<uint64_t>(), u64},
       {nb::dtype<int64_t>(), i64},
       {kHalf, f16},
       {nb::dtype<float>(), f32},
       {nb::dtype<double>(), f64}}};
  for (const auto& [dtype, type] : types) {
    if (array.dtype() == dtype) {
      return Array{.type = type,
                   .shape = {array.shape_ptr(), array.shape_ptr() + array.ndim()},
                   .bytes = {static_cast<const char*>(array.data()), array.nbytes()}};
    }
  }
  return UnreadableField{"an array of an unknown type"};
}

template <typename Value>
std::vector<Value> values_of(const InputArray<>& array) {
  const auto* first = static_cast<const Value*>(array.data());
  return {first, first + array.size()};
}

}  // namespace

std::vector<Frame> to_frames(const std::vector<InputArray<>>& arrays) {
  std::vector<Frame> frames;
  for (const InputArray<>& array : arrays) {
    const bool is_bytes = array.dtype() == nb::dtype<uint8_t>();
    if (array.ndim() != 3 || array.shape(2) != 3 || array.size() == 0 || array.size() > INT32_MAX ||
        !(is_bytes || array.dtype() == nb::dtype<float>())) {
      fail("frame {} must be uint8 or floats, as [height, width, 3]", frames.size());
    }
    Frame& frame = frames.emplace_back();
    frame.size.height = static_cast<int>(array.shape(0));
    frame.size.width = static_cast<int>(array.shape(1));
    if (is_bytes) {
      frame.values = values_of<uint8_t>(array);
    } else {
      frame.values = values_of<float>(array);
    }
  }
  return frames;
}

nb::list from_frames(std::vector<Frame> frames) {
  nb::list arrays;
  for (Frame& frame : frames) {
    const auto height = static_cast<size_t>(frame.size.height);
    const auto width = static_cast<size_t>(frame.size.width);
    arrays.append(
        std::visit([&](auto& values) { return to_numpy(std::move(values), {height, width, 3}); },
                   frame.values));
  }
  return arrays;
}

BorrowedObservation::BorrowedObservation(const nb::dict& fields) {
  for (const auto [name, value] : fields) {
    std::string key = to_string(nb::cast<nb::bytes>(name));
    if (nb::isinstance<nb::bytes>(value)) {
      observation_.add(std::move(key), to_string(nb::borrow<nb::bytes>(value)));
    } else if (nb::isinstance<nb::str>(value)) {
      observation_.add(std::move(key), UnreadableField{nb::cast<std::string>(value)});
    } else {
      observation_.add(std::move(key),
                       to_field(arrays_.emplace_back(nb::cast<InputArray<>>(value))));
    }
  }
}

}  // namespace sloop::python
