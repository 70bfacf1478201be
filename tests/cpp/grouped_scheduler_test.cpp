#include "cubemm/schedule/grouped_scheduler.hpp"

#include <gtest/gtest.h>

#include <atomic>
#include <numeric>
#include <random>
#include <thread>

#include "cubemm/schedule/tile_queue.hpp"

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

/// The busiest block's work over the mean, for gpt-oss experts with these row counts.
double imbalance(const std::vector<int64_t>& rows, int64_t blocks) {
  constexpr int64_t kMemoryBoundRows = 8;
  BlockSchedulerGroupedMatmul scheduler;
  for (const int64_t m : rows) scheduler.AddGroup({m, 5760, 2880}, {128, 64, kMemoryBoundRows});
  std::vector<double> work(blocks);
  for (int64_t block = 0; block < blocks; ++block) {
    const TileRange range = scheduler.GetTileRange(block, blocks);
    for (int64_t index = range.begin; index < range.end; ++index) {
      work[block] +=
          static_cast<double>(std::max(scheduler.GetTile(index).shape.m, kMemoryBoundRows));
    }
  }
  return std::ranges::max(work) / std::reduce(work.begin(), work.end()) *
         static_cast<double>(blocks);
}

TEST(GroupedScheduler, BalancesUnevenAndEmptyGroups) {
  std::vector<int64_t> skewed;
  for (int64_t rank = 1; rank <= 32; ++rank) skewed.push_back(rank % 5 == 0 ? 0 : 2000 / rank);
  for (const int64_t blocks : {2, 7, 64, 192}) {
    EXPECT_LT(imbalance(skewed, blocks), 1.1) << blocks;
    EXPECT_LT(imbalance({0, 1, 0, 0, 1, 1, 0, 1}, blocks), 1.1) << blocks;
  }
}

TEST(TileQueue, HandsOutEachTileOnceWhenSomeBlocksNeverCome) {
  BlockSchedulerGroupedMatmul scheduler;
  scheduler.AddGroup({300, 300, 1}, {1, 1});
  TileQueue queue(scheduler, 7);
  std::vector<std::atomic<int>> claims(scheduler.GetTileNum());
  {
    std::vector<std::jthread> threads;
    for (const int block : {1, 2, 5}) {
      threads.emplace_back([&, block] {
        while (const auto tiles = queue.claim(block)) ++claims[tiles->begin];
      });
    }
  }
  EXPECT_TRUE(std::ranges::all_of(claims, [](const auto& count) { return count == 1; }));
}

}  // namespace
}  // namespace cubemm::test
