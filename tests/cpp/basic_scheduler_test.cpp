#include "cubemm/schedule/basic_scheduler.hpp"

#include <gtest/gtest.h>

#include <random>
#include <vector>

namespace cubemm::test {
namespace {

using Scheduler = BlockSchedulerMatmulBasic<Shape4>;
constexpr Scheduler::Params kTiles16{16, 16, 16, 16, 16, 16};

/// The index of each tile, row by row.
std::vector<int64_t> scan_order(int64_t rows, int64_t cols, uint32_t window) {
  Scheduler::Params params = kTiles16;
  params.windowLength = window;
  Scheduler scheduler({rows * 16, cols * 16, 16, 1}, 0, 1, params);
  std::vector<int64_t> order(rows * cols);
  for (int64_t tile = 0; tile < scheduler.GetTileNum(); ++tile) {
    const auto [row, col, source_row, batch] = scheduler.GetBlockCoord(tile);
    order[row / 16 * cols + col / 16] = tile;
  }
  return order;
}

TEST(BasicScheduler, ScansInZOrder) {
  EXPECT_EQ(scan_order(4, 4, 1),
            (std::vector<int64_t>{0, 1, 2, 3, 7, 6, 5, 4, 8, 9, 10, 11, 15, 14, 13, 12}));
  // One window of four rows, then a mirrored one of six.
  EXPECT_EQ(scan_order(10, 2, 4), (std::vector<int64_t>{0,  4, 1,  5,  2,  6,  3,  7,  14, 8,
                                                        15, 9, 16, 10, 17, 11, 18, 12, 19, 13}));
}

TEST(BasicScheduler, CoversEveryElementOnce) {
  std::mt19937 random(1);
  const auto pick = [&](int64_t low, int64_t high) {
    return static_cast<uint32_t>(low + random() % (high - low + 1));
  };
  for (int trial = 0; trial < 3000; ++trial) {
    SCOPED_TRACE(trial);
    const int64_t m = pick(0, 130), n = pick(0, 130), k = pick(0, 4000), cores = pick(1, 36);
    const int64_t batch = trial % 4 == 0 ? pick(0, 3) : 1;
    Scheduler::Params params{pick(1, 70), pick(1, 70), 64, pick(1, 70), pick(1, 70), 32};
    params.mTailCnt = pick(0, 5);
    params.nTailCnt = pick(0, 5);
    params.windowLength = pick(1, 5);
    if (m > 2 * params.mL1) {
      params.mBaseTailSplitCnt = 3;
      params.mTailMain = ceil_div(m - (ceil_div(m, params.mL1) - 3) * params.mL1, 3);
    }
    if (n > params.nL1) {
      params.nBaseTailSplitCnt = 2;
      params.nTailMain = pick((n - 1) % params.nL1 + 1, params.nL1);
    }
    const bool is_nd = trial % 3 != 0;
    std::vector<int64_t> depth(batch * m * n);
    for (int64_t core = 0; core < cores; ++core) {
      Scheduler scheduler({m, n, k, batch}, core, cores, params, trial % 2 == 0, is_nd);
      for (int64_t tile = core; tile < scheduler.GetTileNum(); tile += cores) {
        ASSERT_LT(core, scheduler.GetBlockNum({m, n, k, batch}, cores));
        for (int64_t round = 0; round < scheduler.GetSplitSingleKRound(); ++round) {
          const int64_t first_k = round * scheduler.GetSplitSingleK();
          const auto shape = scheduler.GetBlockShape<false, float>(tile, 0, 0, first_k);
          const auto [row, col, k_offset, index] = scheduler.GetSplitKBlockCoord(tile);
          ASSERT_EQ(k_offset, first_k);
          ASSERT_LE(row + Get<0>(shape), m);
          ASSERT_LE(col + Get<1>(shape), n);
          if (!is_nd && Get<1>(shape) > 0) {
            ASSERT_EQ(Get<1>(scheduler.GetSplitOffset()) % 32, 0);
          }
          for (int64_t r = row; r < row + Get<0>(shape); ++r) {
            for (int64_t c = col; c < col + Get<1>(shape); ++c) {
              depth[(index * m + r) * n + c] += Get<2>(shape) + (round == 0 ? 1 : 0);
            }
          }
        }
      }
    }
    ASSERT_EQ(std::ranges::count(depth, k + 1), std::ssize(depth));
  }
}

TEST(BasicScheduler, SplitsTheLastRound) {
  Scheduler::Params params{64, 64, 64, 32, 16, 32, 2, 2};
  Scheduler scheduler({5 * 64, 50, 64, 1}, 0, 4, params);
  EXPECT_EQ(scheduler.GetTileNum(), 8);
  EXPECT_EQ(scheduler.GetBlockCoord(5), Shape4(256, 25, 256, 0));
  EXPECT_EQ(scheduler.GetSplitOffset(), Shape2(0, 25));
  EXPECT_EQ(scheduler.GetBlockShape(6, 20, 16), Shape6(32, 25, 64, 1, 12, 9));
  EXPECT_EQ(Scheduler({6 * 64, 50, 64, 1}, 0, 4, params).GetTileNum(), 8);
  EXPECT_EQ(Scheduler({7 * 64, 50, 64, 1}, 0, 4, params).GetTileNum(), 7);
  EXPECT_EQ(Scheduler({64, 50, 64, 5}, 0, 4, params).GetTileNum(), 5);
}

TEST(BasicScheduler, SplitsKOnlyForPlainFloat32) {
  const Shape4 shape{16, 16, 2500, 1};
  Scheduler scheduler(shape, 0, 1, kTiles16, true);
  EXPECT_EQ(scheduler.GetSplitSingleKRound(), 3);
  EXPECT_EQ(Get<2>(scheduler.GetBlockShape(0, 0, 0, 2048)), 452);
  scheduler.DisableSplitSingleK();
  EXPECT_EQ(Get<2>(scheduler.GetBlockShape(0)), 2500);

  Scheduler::Params hf32 = kTiles16;
  hf32.isHf32 = 1;
  EXPECT_EQ(Scheduler(shape, 0, 1, hf32, true).GetSplitSingleK(), 2500);
  EXPECT_EQ(Scheduler(shape, 0, 1, kTiles16, true, false).GetSplitSingleK(), 2500);
  EXPECT_EQ(Scheduler(shape, 0, 1, kTiles16, false).GetSplitSingleK(), 2500);
  using FullLoadScheduler = BlockSchedulerMatmulBasic<Shape4, A_FULL_LOAD_MODE>;
  EXPECT_EQ(FullLoadScheduler(shape, 0, 1, kTiles16, true).GetSplitSingleK(), 2500);
  EXPECT_EQ(Scheduler({16, 16, (1 << 28) + 1, 1}, 0, 1, kTiles16, true).GetSplitSingleK(), 8192);
}

TEST(BasicScheduler, ReportsItsParams) {
  const Scheduler::Params params{.mL1 = 64,
                                 .nL1 = 48,
                                 .kL1 = 32,
                                 .baseM = 32,
                                 .baseN = 16,
                                 .baseK = 8,
                                 .mBaseTailSplitCnt = 2,
                                 .mTailMain = 40,
                                 .ubDB = 2,
                                 .l2CacheDisable = L2CacheMode::B_L2_CACHE_DISABLE,
                                 .sliceM = 24,
                                 .srcNdStride = 100,
                                 .innerBatch = 3};
  Scheduler scheduler({140, 50, 8, 3}, 0, 1, params);
  EXPECT_EQ(scheduler.GetTileL1Shape(), Shape4(64, 48, 32, 1));
  EXPECT_EQ(scheduler.GetTileL0Shape(), Shape4(32, 16, 8, 1));
  EXPECT_EQ(scheduler.GetTailParams(), Shape4(1, 40, 1, 2));
  EXPECT_EQ(scheduler.GetNonContinuousParams(), Shape3(24, 100, 3));
  EXPECT_EQ(scheduler.GetBlockCoord(8), Shape4(104, 0, 408, 1));
  EXPECT_EQ(scheduler.GetL1BuferNum_(), 1);
  EXPECT_TRUE(scheduler.GetUbDB() && scheduler.GetBL2CacheDisable());
  EXPECT_FALSE(scheduler.GetL0cDB() || scheduler.GetAL2CacheDisable() || scheduler.Gethf32Flag());
}

TEST(BasicScheduler, RefusesBadParams) {
  const Shape4 shape{40, 40, 16, 1};
  EXPECT_THROW(Scheduler(shape, 0, 1, {}), ValueError);
  EXPECT_THROW(Scheduler(shape, 2, 2, kTiles16), ValueError);
  EXPECT_THROW(Scheduler({-1, 40, 16, 1}, 0, 1, kTiles16), ValueError);
  EXPECT_THROW(Scheduler(shape, 0, 1, kTiles16).GetBlockCoord(9), ValueError);
  for (const auto& [count, main] : {std::pair{2U, 7U}, {2U, 17U}, {4U, 10U}}) {
    Scheduler::Params params = kTiles16;
    params.mBaseTailSplitCnt = count;
    params.mTailMain = main;
    EXPECT_THROW(Scheduler(shape, 0, 1, params), ValueError) << main;
  }
}

}  // namespace
}  // namespace cubemm::test
