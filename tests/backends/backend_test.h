#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <string>

#include "backends/factory.h"
#include "tests/backends/harness.h"

namespace sloop::test {

// A fixture that runs once for each kernel set of each device, and skips a device that is absent.
class BackendTest : public testing::TestWithParam<BackendOptions> {
 protected:
  void SetUp() override {
    try {
      backend_ = make_backend(GetParam());
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
  }

  Backend& backend() { return *backend_; }

 private:
  std::unique_ptr<Backend> backend_;
};

inline std::vector<BackendOptions> every_kernel_set() {
  std::vector<BackendOptions> options;
  for (const DeviceStatus& status : list_devices()) {
    if (status.kernel_sets.empty()) {
      options.push_back({.device = status.device});
    }
    for (const std::string& kernels : status.kernel_sets) {
      options.push_back({.device = status.device, .kernels = kernels});
    }
  }
  return options;
}

// Tests are then named like Every/Suite.Test/cuda_hopper, for --gtest_filter.
#define SLOOP_TEST_EVERY_BACKEND(Suite)                                   \
  INSTANTIATE_TEST_SUITE_P(                                               \
      Every, Suite, testing::ValuesIn(::sloop::test::every_kernel_set()), \
      [](const auto& test) { return test.param.device + "_" + test.param.kernels; })

}  // namespace sloop::test
