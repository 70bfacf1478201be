#include "cubemm/schedule/grouped_scheduler.hpp"

#include <gtest/gtest.h>

#include <random>

namespace cubemm::test {
namespace {

TEST(GroupedScheduler, CoversEachOutputOnce) {
  std::minstd_rand random(1);
  const auto below = [&](int64_t limit) { return static_cast<int64_t>(random()) % limit; };
  for (int trial = 0; trial < 2000; ++trial) {
    BlockSchedulerGroupedMatmul scheduler;
    std::vector<GemmShape> shapes(below(6));
    std::vector<std::vector<int>> visits;
    for (GemmShape& shape : shapes) {
      shape = {below(3) == 0 ? 0 : below(30), below(30), below(100)};
      scheduler.AddGroup(shape, {1 + below(12), 1 + below(12), 1 + below(8)});
      visits.emplace_back(shape.m * shape.n);
    }
    const int64_t blocks = 1 + below(40);
    for (int64_t block = 0; block < blocks; ++block) {
      const TileRange range = scheduler.GetTileRange(block, blocks);
      ASSERT_LE(range.begin, range.end);
      for (int64_t index = range.begin; index < range.end; ++index) {
        const auto [group, row, col, shape] = scheduler.GetTile(index);
        ASSERT_GT(shape.m * shape.n, 0);
        for (int64_t i = 0; i < shape.m * shape.n; ++i) {
          ++visits[group].at((row + i / shape.n) * shapes[group].n + col + i % shape.n);
        }
      }
    }
    for (const auto& counts : visits) ASSERT_EQ(counts, std::vector(counts.size(), 1));
  }
}

}  // namespace
}  // namespace cubemm::test
