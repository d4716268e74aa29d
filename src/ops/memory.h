#pragma once

// Typed owners of back-end memory.

#include <span>
#include <vector>

#include "base/error.h"
#include "base/tensor.h"
#include "ops/backend.h"

namespace sloop {

template <typename Element>
class DeviceArray {
 public:
  DeviceArray() = default;

  // Holds zeros.
  DeviceArray(Backend& backend, size_t size)
      : backend_(&backend), buffer_(backend.allocate(size * sizeof(Element))), size_(size) {}

  DeviceArray(Backend& backend, std::span<const Element> values)
      : DeviceArray(backend, values.size()) {
    upload(values);
  }

  // Null for a default-constructed array.
  [[nodiscard]] Element* data() const { return reinterpret_cast<Element*>(buffer_.get()); }
  [[nodiscard]] size_t size() const { return size_; }

  void upload(std::span<const Element> values, size_t first = 0) {
    check_range(first + values.size());
    backend_->upload(data() + first, std::as_bytes(values));
  }

  [[nodiscard]] std::vector<Element> download(size_t count) const {
    check_range(count);
    std::vector<Element> values(count);
    backend_->download(std::as_writable_bytes(std::span(values)), data());
    return values;
  }

 private:
  void check_range(size_t end) const {
    if (end > size_) {
      fail("{} elements do not fit an array of {}", end, size_);
    }
  }

  Backend* backend_ = nullptr;
  Buffer buffer_;
  size_t size_ = 0;
};

// Every tensor that an op takes comes from here, so kernels may rely on rows that start on 16-byte
// boundaries and may be read and written up to the next one. The padding holds anything.
class DeviceTensor {
 public:
  DeviceTensor() = default;
  DeviceTensor(Backend& backend, ScalarType type, int rows, int columns);

  static size_t bytes(ScalarType type, int rows, int columns);

  [[nodiscard]] const Tensor& view() const { return view_; }

 private:
  Buffer buffer_;
  Tensor view_;
};

// Copies between a tensor and densely packed floats on the host.
void upload_tensor(Backend& backend, const Tensor& tensor, std::span<const float> values);
std::vector<float> download_tensor(Backend& backend, const Tensor& tensor);

}  // namespace sloop
