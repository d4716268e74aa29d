#include "backends/cpu/pages.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.h"

namespace sloop::cpu {
namespace {

TEST(MapPagesTest, PagesTakeNoMemoryUntilUsed) {
  std::vector<unsigned char> resident(4096);
  const size_t bytes = resident.size() * getpagesize();
  const Buffer buffer = map_pages(bytes);
  ASSERT_EQ(mincore(buffer.get(), bytes, resident.data()), 0);
  EXPECT_EQ(std::ranges::count(resident, 1), 0);
  EXPECT_EQ(buffer.get()[bytes - 1], std::byte{0});
}

TEST(MapPagesTest, AnImpossibleSizeIsAnError) {
  EXPECT_THROW(map_pages(size_t{1} << 62), Error);
}

}  // namespace
}  // namespace sloop::cpu
