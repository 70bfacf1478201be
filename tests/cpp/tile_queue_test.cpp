#include "cubemm/schedule/tile_queue.hpp"

#include <gtest/gtest.h>

#include <atomic>
#include <thread>

namespace cubemm::test {
namespace {

/// Gives its blocks `each` tiles, and counts the ranges that it is asked for.
struct CountingScheduler {
  int64_t GetTileNum() const { return blocks * each; }
  TileRange GetTileRange(int64_t block, int64_t /*blocks*/) const {
    ++ranges;
    return {block * each, (block + 1) * each};
  }

  int blocks;
  int64_t each;
  mutable std::atomic<int> ranges = 0;
};

TEST(TileQueue, HandsOutEachTileOnceWhenSomeBlocksComeLate) {
  const CountingScheduler scheduler{7, 10'000};
  TileQueue queue(scheduler, scheduler.blocks);
  std::vector<std::atomic<int>> claims(scheduler.GetTileNum());
  for (const auto& blocks : {std::vector{1, 2, 5}, {0, 3, 4, 6}}) {
    std::vector<std::jthread> threads;
    threads.reserve(blocks.size());
    for (const int block : blocks) {
      threads.emplace_back([&, block] {
        while (const auto tiles = queue.claim(block)) ++claims[tiles->begin];
      });
    }
  }
  EXPECT_TRUE(std::ranges::all_of(claims, [](const auto& count) { return count == 1; }));
}

TEST(TileQueue, NoThreadVisitsEveryBlock) {
  const CountingScheduler scheduler{192, 1};
  TileQueue queue(scheduler, scheduler.blocks);
  EXPECT_EQ(scheduler.ranges, 0);
  int claims = 0;
  while (queue.claim(100)) ++claims;
  EXPECT_EQ(claims, 1 + 8);
  EXPECT_EQ(scheduler.ranges, claims);
}

TEST(TileQueue, ManyBlocksMakeUpForASlowOne) {
  constexpr int kSlowness = 10;
  const CountingScheduler scheduler{192, 100};
  TileQueue queue(scheduler, scheduler.blocks);
  std::vector<bool> done(scheduler.blocks);
  int64_t left = scheduler.GetTileNum();
  for (int step = 0; step < 110; ++step) {
    for (int block = 0; block < scheduler.blocks; ++block) {
      if (done[block] || (block == 0 && step % kSlowness != 0)) continue;
      done[block] = !queue.claim(block).has_value();
      left -= done[block] ? 0 : 1;
    }
  }
  EXPECT_EQ(left, 0);
}

}  // namespace
}  // namespace cubemm::test
